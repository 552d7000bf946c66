//! Reading a reply as it streams past.

use serde_json::Value;

use super::dialect::Dialect;
use super::reply::Reading;

/// The most that is kept of one line, or of a reply that is not streamed.
const BUFFER_LIMIT: usize = 32 << 20;

/// Cuts a reply into JSON values for its dialect: one for each server-sent event, or one in all.
pub struct Reader {
    dialect: &'static dyn Dialect,
    is_stream: bool,
    buffer: Vec<u8>,
    pub reading: Reading,
}

impl Reader {
    pub fn new(dialect: &'static dyn Dialect, is_stream: bool) -> Reader {
        Reader { dialect, is_stream, buffer: Vec::new(), reading: Reading::default() }
    }

    /// Takes the next bytes, or `None` at the end.
    pub fn feed(&mut self, chunk: Option<&[u8]>) {
        for piece in chunk.unwrap_or_default().split_inclusive(|byte| *byte == b'\n') {
            if self.buffer.len() < BUFFER_LIMIT {
                self.buffer.extend_from_slice(piece);
            }
            if self.is_stream && piece.ends_with(b"\n") {
                self.take_buffer();
            }
        }
        if chunk.is_none() {
            self.take_buffer();
        }
    }

    fn take_buffer(&mut self) {
        let json = if self.is_stream { self.buffer.strip_prefix(b"data:") } else { Some(&self.buffer[..]) };
        let value = json.and_then(|json| serde_json::from_slice::<Value>(json).ok());
        self.buffer.clear();
        match value {
            Some(event) if self.is_stream => self.dialect.read_event(&event, &mut self.reading),
            Some(reply) => self.dialect.read_whole(&reply, &mut self.reading),
            None => {}
        }
    }
}

/// The other way: a stream of server-sent events, each named after its `type`.
pub fn named_events(events: &[Value]) -> String {
    events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", crate::host::json::text(&event["type"])))
        .collect()
}
