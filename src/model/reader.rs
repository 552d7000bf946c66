//! Reading a reply as it streams past.

use serde_json::Value;

use super::dialect::Dialect;
use super::reply::Reading;

/// The most that is kept of one line, or of a reply that is not streamed.
const BUFFER_LIMIT: usize = 32 << 20;

/// Cuts a reply into JSON values for its dialect: one for each server-sent event or frame of AWS's, or one in all.
pub struct Reader {
    dialect: &'static dyn Dialect,
    is_stream: bool,
    /// Known from the first byte. A frame starts with its length, so with a zero, and text never does.
    has_frames: Option<bool>,
    buffer: Vec<u8>,
    pub reading: Reading,
}

impl Reader {
    pub fn new(dialect: &'static dyn Dialect, is_stream: bool) -> Reader {
        Reader { dialect, is_stream, has_frames: None, buffer: Vec::new(), reading: Reading::default() }
    }

    /// Takes the next bytes, or `None` at the end.
    pub fn feed(&mut self, chunk: Option<&[u8]>) {
        self.has_frames = self.has_frames.or(chunk.and_then(<[u8]>::first).map(|byte| *byte == 0));
        if self.has_frames == Some(true) {
            return self.feed_frames(chunk.unwrap_or_default());
        }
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

    fn feed_frames(&mut self, chunk: &[u8]) {
        if self.buffer.len() < BUFFER_LIMIT {
            self.buffer.extend_from_slice(chunk);
        }
        let mut rest = &self.buffer[..];
        while let Some((payload, after)) = split_frame(rest) {
            if let Ok(event) = serde_json::from_slice(payload) {
                self.dialect.read_event(&event, &mut self.reading);
            }
            rest = after;
        }
        self.buffer.drain(..self.buffer.len() - rest.len());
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

/// The payload of the first frame of an AWS event stream, and what follows the frame, once all of it is there.
/// A frame is its length, its headers' length, a checksum, the headers, the payload and a checksum. The client checks those.
fn split_frame(bytes: &[u8]) -> Option<(&[u8], &[u8])> {
    let number = |at: usize| Some(u32::from_be_bytes(*bytes.get(at..)?.first_chunk()?) as usize);
    let (frame, rest) = bytes.split_at_checked(number(0)?)?;
    Some((frame.get(number(4)?.checked_add(12)?..frame.len().checked_sub(4)?)?, rest))
}

/// The other way: a stream of server-sent events, each named after its `type`.
pub fn named_events(events: &[Value]) -> String {
    events
        .iter()
        .map(|event| format!("event: {}\ndata: {event}\n\n", crate::host::json::text(&event["type"])))
        .collect()
}
