//! Reading IDs: a layout and a text form together.

use super::{Format, Layout, time};
use crate::error::{Error, Result, ensure, error, quote};
use crate::options::Options;

/// A layout and a text form: all that reading and writing IDs needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Codec {
    pub layout: Layout,
    pub format: Format,
    max_id: u64,
}

impl Default for Codec {
    fn default() -> Self {
        Self::DEFAULT
    }
}

impl Codec {
    pub const DEFAULT: Self = Self::new(Layout::DEFAULT, Format::Decimal);

    pub const fn new(layout: Layout, format: Format) -> Self {
        Self { layout, format, max_id: layout.ids_of(layout.max_tick()).1 }
    }

    /// Reads `layout` and `format`. Other options are the caller's to allow or refuse.
    pub fn from_options(options: &Options, layout: Layout, now_ms: u64) -> Result<Self> {
        let format = options.choice("format", &Format::NAMED)?.unwrap_or(Format::Decimal);
        Ok(Self::new(Layout::from_options(options, layout, now_ms)?, format))
    }

    /// The codec that `options` make of this one. Another layout means another system, whose text is decimal.
    pub fn with(&self, options: &Options, now_ms: u64) -> Result<Self> {
        options.allow(&[Layout::OPTIONS, &["format"]])?;
        match (options.has("layout"), options.has("format")) {
            (true, _) => Self::from_options(options, Layout::DEFAULT, now_ms),
            (false, true) => Self::from_options(options, self.layout, now_ms),
            (false, false) => Ok(*self),
        }
    }

    /// The ID that `text` is, with nothing around it.
    #[inline]
    pub fn read(&self, text: &[u8]) -> Option<u64> {
        self.format.read(text).filter(|&id| id <= self.max_id)
    }

    /// The ID in `text`, as people paste it.
    #[inline]
    pub fn parse(&self, text: &[u8]) -> Result<u64> {
        self.read(text).map_or_else(|| self.parse_typed(text), Ok)
    }

    #[cold]
    fn parse_typed(&self, text: &[u8]) -> Result<u64> {
        self.format.read_typed(text).filter(|&id| id <= self.max_id).ok_or_else(|| self.invalid(&quote(text)))
    }

    pub fn parse_integer(&self, id: i64) -> Result<u64> {
        u64::try_from(id).ok().filter(|&id| id <= self.max_id).ok_or_else(|| self.invalid(&id.to_string()))
    }

    pub fn parse_float(&self, id: f64) -> Result<u64> {
        ensure!(id.fract() == 0.0, InvalidId, "invalid ID {id}: not a whole number");
        ensure!(
            id < (1u64 << 53) as f64,
            InvalidId,
            "invalid ID {id:e}: a float this large may have been rounded; pass a string or a 64-bit integer"
        );
        self.parse_integer(id as i64)
    }

    fn invalid(&self, shown: &str) -> Error {
        let (format, low, high) = (self.format, self.text(0), self.text(self.max_id));
        error!(InvalidId, "invalid ID {shown}: expected {format} from {low} to {high}")
    }

    pub fn text(&self, id: u64) -> String {
        let mut bytes = [0; 20];
        let length = self.format.write(id, &mut bytes);
        String::from_utf8_lossy(&bytes[..length]).into_owned()
    }

    /// The lowest and highest ID from one time to another, both included, within the layout's lifetime.
    pub fn range(&self, from: &str, to: &str) -> Result<(u64, u64)> {
        let (from, to) = (time::parse("from", from)?, time::parse("to", to)?);
        ensure!(from <= to, InvalidArgument, "from is {} ms later than to", from.abs_diff(to));
        let layout = &self.layout;
        let tick = |ms: i64| layout.tick_at(u64::try_from(ms).ok()?);
        match (tick(from).unwrap_or(0), tick(to)) {
            (first, Some(last)) if first <= layout.max_tick() => {
                Ok((layout.ids_of(first).0, layout.ids_of(last.min(layout.max_tick())).1))
            }
            _ => Err(error!(
                OutOfRange,
                "no ID has such a time: this layout runs from {} to {}, and numbers are Unix milliseconds",
                time::format(layout.epoch),
                time::format(layout.span(layout.max_tick()).1)
            )),
        }
    }
}
