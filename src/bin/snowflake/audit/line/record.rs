//! A line of JSON: the request's own record, or an envelope with the record in one of its members.

use super::json::{Document, Fault, Kind, Member, Object, unescape};
use super::role::Role;
use super::{LineReader, Reading, RequestTime, Source, clock, is_given};

/// Docker splits a longer line into pieces of this length.
const DOCKER_PIECE: usize = 16 << 10;

/// Shippers nest objects no deeper than this, and use no more of them.
const MAX_SHIPPER_DEPTH: usize = 4;
const MAX_OBJECTS: usize = 32;

/// The values that one object of a line has for the fields of our format.
#[derive(Default)]
struct Fields<'t> {
    id: Option<&'t [u8]>,
    id_source: Option<&'t [u8]>,
    msec: Option<&'t [u8]>,
    request_time: Option<&'t [u8]>,
    host: Option<&'t [u8]>,
    has_hostname: bool,
}

/// What a line's objects say about its sender. A name's absence is an empty slice.
#[derive(Default)]
struct Sender<'t> {
    namespace: &'t [u8],
    pod: &'t [u8],
    container_id: &'t [u8],
    container_name: &'t [u8],
    hostname: &'t [u8],
    shipper_host: &'t [u8],
}

impl<'t> Sender<'t> {
    /// Writes `namespace/pod` or `machine/container` over `out`, unless there is neither.
    fn write(&self, out: &mut Vec<u8>) {
        let either = |first: &'t [u8], second: &'t [u8]| if first.is_empty() { second } else { first };
        let short_id = &self.container_id[..self.container_id.len().min(12)];
        let (outer, inner) = if self.pod.is_empty() {
            (either(self.hostname, self.shipper_host), either(short_id, self.container_name))
        } else {
            (self.namespace, self.pod)
        };
        if outer.is_empty() && inner.is_empty() {
            return;
        }
        out.clear();
        unescape(outer, out);
        if !outer.is_empty() && !inner.is_empty() {
            out.push(b'/');
        }
        unescape(inner, out);
    }
}

/// A parsed line.
#[derive(Clone, Copy)]
struct Json<'t> {
    text: &'t [u8],
    document: &'t Document,
}

impl<'t> Json<'t> {
    fn value(self, member: &Member) -> &'t [u8] {
        &self.text[member.value.clone()]
    }

    /// Whether only shippers' names lead to `object`, so that no client can have written it.
    fn is_shippers(self, mut object: Object) -> bool {
        for _ in 0..=MAX_SHIPPER_DEPTH {
            let Some(holder) = self.document.holder(object) else { return true };
            if !holder.role.is_shippers_object() {
                return false;
            }
            object = holder.parent;
        }
        false
    }

    /// The inner objects that may be the record, or describe the sender.
    fn inner_objects(self) -> impl Iterator<Item = Object> {
        // A shipper may be told to put the parsed record under any name.
        let is_our_record = move |object| self.document.find(object, b"id_source").is_some();
        let objects = self.document.inner_objects().take(MAX_OBJECTS);
        objects.filter(move |&object| self.is_shippers(object) || is_our_record(object))
    }

    /// The value of a field that the user named, in the outermost object or in a shipper's.
    fn find(self, path: &str) -> Option<&'t [u8]> {
        let mut objects = [Object::ROOT].into_iter().chain(self.inner_objects());
        let member = objects.find_map(|object| self.document.find(object, path.as_bytes()))?;
        Some(self.value(member))
    }

    /// The fields of `object`. What it says about the sender is added to `sender`.
    fn fields(self, object: Object, sender: &mut Sender<'t>) -> Fields<'t> {
        let mut fields = Fields::default();
        for member in self.document.notable_members() {
            if member.parent != object || !matches!(member.kind, Kind::String | Kind::Bare) {
                continue;
            }
            let value = self.value(member);
            match member.role {
                Role::Id => fields.id = Some(value),
                Role::IdSource => fields.id_source = Some(value),
                Role::Msec => fields.msec = Some(value),
                Role::RequestTime => fields.request_time = Some(value),
                _ if !is_given(value) || value == b"null" => {}
                Role::Host => fields.host = Some(value),
                Role::Hostname => {
                    fields.has_hostname = true;
                    sender.hostname = value;
                }
                Role::ShipperHost => sender.shipper_host = value,
                Role::Namespace => sender.namespace = value,
                Role::Pod => sender.pod = value,
                Role::ContainerId => sender.container_id = value,
                Role::ContainerName => sender.container_name = value,
                Role::AboutSender | Role::Message | Role::Other => {}
            }
        }
        fields
    }
}

impl LineReader<'_> {
    /// Reads the JSON object that `text` starts with. None if it neither is nor holds a record.
    pub(super) fn read_json(&mut self, text: &[u8], envelopes: usize) -> Option<Reading> {
        let mut document = self.spare_documents.pop().unwrap_or_default();
        let parsed = document.parse(text);
        let json = Json { text, document: &document };
        let reading = match parsed {
            // With a second object on the line, reading only the first would hide an ID.
            Ok(length) if text[length..].contains(&b'{') => None,
            Ok(_) => self.read_object(json, envelopes),
            Err(Fault::CutOff) if is_shortened_record(json) => self.read_object(json, envelopes),
            Err(_) => None,
        };
        self.spare_documents.push(document);
        reading
    }

    /// Looks for the record among a line's objects, and then among its messages.
    fn read_object(&mut self, json: Json, envelopes: usize) -> Option<Reading> {
        if let Some(host) = self.fields.host.as_deref().and_then(|path| json.find(path)) {
            unescape(host, self.named_host.insert(Vec::new()));
        }
        if let Some(time) = self.fields.time.as_deref().and_then(|path| json.find(path)) {
            let mut text = Vec::new();
            unescape(time, &mut text);
            self.named_time = self.clock.any(&text);
        }

        let mut sender = Sender::default();
        let mut reading = None;
        for object in [Object::ROOT].into_iter().chain(json.inner_objects()) {
            let fields = json.fields(object, &mut sender);
            if reading.is_none() {
                reading = self.read_record(json, object, &fields);
                if reading.is_some() {
                    continue;
                }
            }
            // Outside the record, `host` is the shipper's word.
            if let Some(host) = fields.host {
                sender.shipper_host = host;
            }
        }
        sender.write(&mut self.names.sender);
        reading.or_else(|| self.read_envelope(json, envelopes))
    }

    /// None if `object`, whose fields these are, is not the request's record.
    fn read_record(&mut self, json: Json, object: Object, fields: &Fields) -> Option<Reading> {
        let id = match &self.fields.id {
            Some(path) => json.value(json.document.find(object, path.as_bytes())?),
            None => fields.id?,
        };
        let source = match &self.fields.source {
            Some(path) => json.find(path),
            None => fields.id_source,
        };
        let ended = fields.msec.and_then(clock::from_seconds);
        let time = match (ended, fields.request_time.and_then(clock::from_seconds)) {
            (Some(ended), Some(lasted)) => RequestTime::Lasted { began: ended - lasted, ended },
            (Some(ended), None) => RequestTime::Ended(ended),
            (None, _) => RequestTime::Unknown,
        };
        let reading = self.reading_of(id, source.and_then(Source::read), time)?;

        // Beside a `hostname`, a `host` with dots is the name that the client asked for.
        let is_virtual = |host: &[u8]| fields.has_hostname && host.contains(&b'.');
        if let Some(host) = fields.host.filter(|host| !is_virtual(host)) {
            self.names.claimed.clear();
            unescape(host, &mut self.names.claimed);
            self.names.is_our_format = fields.id_source.is_some();
        }
        Some(reading)
    }

    /// Reads the first member that has the original line as its text.
    fn read_envelope(&mut self, json: Json, envelopes: usize) -> Option<Reading> {
        let members = json.document.notable_members();
        let mut holders =
            members.filter(|member| member.role == Role::Message && json.is_shippers(member.parent));
        let mut message = self.spare_messages.pop().unwrap_or_default();
        let reading = holders.find_map(|member| {
            message.clear();
            match member.kind {
                Kind::String => unescape(json.value(member), &mut message),
                // The journal writes a message that is not UTF-8 as an array of bytes.
                Kind::Array => message = serde_json::from_slice(json.value(member)).ok()?,
                Kind::Bare | Kind::Object => return None,
            }
            let is_front_piece = json.document.name(member) == b"log"
                && message.len() == DOCKER_PIECE
                && !message.ends_with(b"\n");
            self.join(&message, !is_front_piece, envelopes)
        });
        self.spare_messages.push(message);
        reading
    }
}

/// Whether an open object is a line of our format that syslog shortened after the last field that we need.
fn is_shortened_record(json: Json) -> bool {
    let fields = json.fields(Object::ROOT, &mut Sender::default());
    json.text.ends_with(b"\n")
        && fields.id_source.is_some()
        && fields.host.is_some()
        && json.document.inner_objects().next().is_none()
}
