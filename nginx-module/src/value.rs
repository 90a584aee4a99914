//! The value of an nginx variable.
//!
//! nginx packs its length and four flags into bit fields. The accessors that bindgen makes for those go bit by
//! bit, and cost more than all else that the module does. So this is the same struct, with one word for them.

use std::slice;

use ngx::ffi::ngx_variable_value_t;

/// C compilers start bit fields at the end of a word that comes first in memory.
const fn field(first_bit: u32, width: u32) -> u32 {
    let shift = if cfg!(target_endian = "little") { first_bit } else { u32::BITS - first_bit - width };
    ((1 << width) - 1) << shift
}

const LENGTH: u32 = field(0, 28);
const VALID: u32 = field(28, 1);
const NO_CACHEABLE: u32 = field(29, 1);
const NOT_FOUND: u32 = field(30, 1);

/// Laid out as `ngx_variable_value_t`.
#[repr(C)]
pub struct Value {
    bits: u32,
    pub data: *const u8,
}

const _: () = assert!(size_of::<Value>() == size_of::<ngx_variable_value_t>());

impl Value {
    /// A value that points to `text`, which is shorter than 256 MiB.
    #[inline]
    pub fn new(text: &[u8]) -> Self {
        Self { bits: (text.len() as u32) << LENGTH.trailing_zeros() | VALID, data: text.as_ptr() }
    }

    /// What nginx's own variables have for a header that the request lacks.
    pub const MISSING: Self = Self { bits: NOT_FOUND, data: c"".as_ptr().cast() };

    /// The same value, which nginx computes again at its next use.
    #[inline]
    pub fn until_next_use(self) -> Self {
        Self { bits: self.bits | NO_CACHEABLE, ..self }
    }

    /// The text of what nginx gave for a variable. Empty if it gave null, or did not find the variable.
    ///
    /// # Safety
    /// `value` is null, or a value whose text lasts for `'r`.
    pub unsafe fn text_of<'r>(value: *const ngx_variable_value_t) -> &'r [u8] {
        // SAFETY: the caller's promise.
        match unsafe { value.cast::<Self>().as_ref() } {
            Some(&Self { bits, data }) if bits & NOT_FOUND == 0 && bits & LENGTH != 0 => {
                let length = (bits & LENGTH) >> LENGTH.trailing_zeros();
                // SAFETY: the caller's promise.
                unsafe { slice::from_raw_parts(data, length as usize) }
            }
            _ => &[],
        }
    }
}
