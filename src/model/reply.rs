//! Reading a reply of the Messages API as it streams past: its usage and, for a recording, its content.

use serde::{Deserialize, Serialize};
use serde_json::Value;

/// The most that is kept of one line, or of a reply that is not streamed.
const BUFFER_LIMIT: usize = 32 << 20;
/// For estimates. On the low side, so that an estimate of cost errs high.
pub const BYTES_PER_TOKEN: usize = 3;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cache_creation_input_tokens: u64,
    pub cache_read_input_tokens: u64,
    #[serde(skip)]
    pub cache_creation_1h_tokens: u64,
    #[serde(skip)]
    pub web_searches: u64,
    #[serde(skip)]
    pub fast: bool,
    #[serde(skip)]
    pub us_only: bool,
}

#[derive(Debug, Default)]
pub struct Reader {
    is_stream: bool,
    keeps_content: bool,
    buffer: Vec<u8>,
    /// Bytes of content so far, in case the reply breaks off before it counts them.
    content_bytes: usize,
    pub model: Option<String>,
    pub usage: Usage,
    /// The reply's blocks, if they are kept. A streamed tool call has its input as text in `partial_json`.
    pub content: Vec<Value>,
    pub is_whole: bool,
}

impl Usage {
    /// Every count in a reply is a running total.
    fn update(&mut self, usage: &Value) {
        let counts = [
            (&mut self.input_tokens, "/input_tokens"),
            (&mut self.output_tokens, "/output_tokens"),
            (&mut self.cache_creation_input_tokens, "/cache_creation_input_tokens"),
            (&mut self.cache_read_input_tokens, "/cache_read_input_tokens"),
            (&mut self.cache_creation_1h_tokens, "/cache_creation/ephemeral_1h_input_tokens"),
            (&mut self.web_searches, "/server_tool_use/web_search_requests"),
        ];
        for (count, pointer) in counts {
            let told = |usage: &Value| usage.pointer(pointer).and_then(Value::as_u64).unwrap_or(0);
            // Work such as compaction on the server may be counted among the iterations alone.
            let iterations = usage["iterations"].as_array().into_iter().flatten().map(told);
            *count = told(usage).max(iterations.fold(0, u64::saturating_add)).max(*count);
        }
        self.us_only |= usage["inference_geo"] == "us";
        self.fast |= usage["speed"] == "fast";
    }
}

impl Reader {
    pub fn new(is_stream: bool, keeps_content: bool) -> Reader {
        Reader { is_stream, keeps_content, ..Reader::default() }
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
        let event = json.and_then(|json| serde_json::from_slice::<Value>(json).ok());
        self.buffer.clear();
        match event {
            Some(event) if self.is_stream => self.take_event(&event),
            Some(message) => {
                self.take_message(&message);
                self.is_whole = message["usage"].is_object();
            }
            None => {}
        }
    }

    fn take_message(&mut self, message: &Value) {
        self.model = message["model"].as_str().map(str::to_owned);
        self.usage.update(&message["usage"]);
        self.content = message["content"].as_array().filter(|_| self.keeps_content).cloned().unwrap_or_default();
    }

    fn take_event(&mut self, event: &Value) {
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => self.take_message(&event["message"]),
            "message_delta" => self.usage.update(&event["usage"]),
            "message_stop" => self.is_whole = true,
            "content_block_start" if self.keeps_content => self.content.push(event["content_block"].clone()),
            "content_block_delta" => {
                for (key, more) in ["text", "thinking", "partial_json"]
                    .into_iter()
                    .filter_map(|key| Some((key, event["delta"][key].as_str()?)))
                {
                    self.content_bytes += more.len();
                    let block =
                        event["index"].as_u64().and_then(|index| self.content.get_mut(index as usize)?.as_object_mut());
                    if let Some(Value::String(text)) = block.map(|block| block.entry(key).or_insert("".into())) {
                        text.push_str(more);
                    }
                }
            }
            _ => {}
        }
    }

    /// The usage to charge. What a broken reply did not tell is estimated, so hanging up saves nothing.
    pub fn charge(&self, request_bytes: usize) -> Usage {
        let mut usage = self.usage;
        if !self.is_whole {
            usage.output_tokens = usage.output_tokens.max((self.content_bytes / BYTES_PER_TOKEN) as u64);
            if self.model.is_none() {
                usage.input_tokens = usage.input_tokens.max((request_bytes / BYTES_PER_TOKEN) as u64);
            }
        }
        usage
    }
}
