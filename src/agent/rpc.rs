//! The client's side of JSON-RPC in lines. A request's id is its method, since no two of a kind are under way.

use serde_json::{Value, json};

use super::protocol::{Event, parse};
use crate::host::json::text;
use crate::host::text::clip;

pub enum Message {
    /// The result of brig's request with this method.
    Result(String, Value),
    Notification(String, Value),
    /// The agent's own request: its id, method and parameters.
    Request(Value, String, Value),
    /// One of brig's requests has failed.
    Error(String),
}

pub fn read(line: &[u8]) -> Option<Message> {
    let mut message = parse(line)?;
    let [id, method, params, result, error] =
        ["id", "method", "params", "result", "error"].map(|key| message[key].take());
    Some(match (id, method) {
        (Value::Null, Value::String(method)) => Message::Notification(method, params),
        (id, Value::String(method)) => Message::Request(id, method, params),
        _ if !error.is_null() => Message::Error(text(&error["message"]).to_owned()),
        (id, _) => Message::Result(text(&id).to_owned(), result),
    })
}

pub fn request(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "id": method, "method": method, "params": params})
}

pub fn notification(method: &str, params: Value) -> Value {
    json!({"jsonrpc": "2.0", "method": method, "params": params})
}

pub fn respond(id: Value, result: Value) -> Event {
    Event::Respond(json!({"jsonrpc": "2.0", "id": id, "result": result}))
}

pub fn unsupported(id: Value) -> Event {
    let error = json!({"code": -32601, "message": "brig does not serve this request"});
    Event::Respond(json!({"jsonrpc": "2.0", "id": id, "error": error}))
}

pub fn failure(why: &str) -> Event {
    Event::Failed(format!("the agent failed: {}", clip(why, 2000)))
}
