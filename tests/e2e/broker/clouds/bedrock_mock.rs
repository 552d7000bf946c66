//! Bedrock and Mantle, as far as Claude Code needs them. It checks each signature from the bytes that arrived.

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use ring::{digest, hmac};
use serde_json::json;

use super::model;
use crate::harness::mock::{Mock, Reply, Request, reply};

pub const REGION: &str = "eu-west-1";

/// The secret that goes with a key's id.
pub fn secret_of(id: &str) -> String {
    format!("made-up/SECRET+{id}")
}

fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .map(|digit| char::from_digit(digit.into(), 16).unwrap())
        .collect()
}

/// The id of the key that signed this request, if it was signed rightly.
pub fn signer(request: &Request) -> Option<String> {
    let header = request.headers.get("authorization")?.strip_prefix("AWS4-HMAC-SHA256 Credential=")?;
    let (id, rest) = header.split_once('/')?;
    let (names, signature) = rest.split_once(", SignedHeaders=")?.1.split_once(", Signature=")?;
    let time = request.headers.get("x-amz-date")?;
    let age = jiff::Timestamp::now().duration_since(time.parse().ok()?).as_secs();
    let needed = request.headers.keys().filter(|name| *name == "host" || name.starts_with("x-amz-"));
    needed
        .into_iter()
        .all(|name| names.split(';').any(|signed| signed == name))
        .then_some(())
        .filter(|()| age.abs() < 300)?;

    let sha = |text: &str| hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref());
    let (path, query) = request.path.split_once('?').unwrap_or((&request.path, ""));
    let service = if path.starts_with("/v1/") { "bedrock-mantle" } else { "bedrock" };
    let mut canonical = format!("{}\n{}\n{query}\n", request.method, path.replace('%', "%25").replace(':', "%3A"));
    for name in names.split(';') {
        canonical += &format!("{name}:{}\n", request.headers.get(name)?);
    }
    canonical += &format!("\n{names}\n{}", sha(&request.body));
    let scope = format!("{}/{REGION}/{service}/aws4_request", &time[..8]);
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", sha(&canonical));
    let mut key = Vec::from(format!("AWS4{}", secret_of(id)));
    for part in scope.split('/').chain([&*text]) {
        key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().into();
    }
    (hex(&key) == signature && rest.starts_with(&scope)).then(|| id.to_owned())
}

/// One event of the Messages API, as a frame of AWS's event stream.
pub fn frame(event: &str) -> Vec<u8> {
    let with_checksum = |bytes: Vec<u8>| {
        let mut crc = flate2::Crc::new();
        crc.update(&bytes);
        [&bytes[..], &crc.sum().to_be_bytes()].concat()
    };
    let header = |(name, value): (&str, &str)| {
        [&[name.len() as u8], name.as_bytes(), &[7, 0, value.len() as u8], value.as_bytes()].concat()
    };
    let headers = [(":event-type", "chunk"), (":content-type", "application/json"), (":message-type", "event")]
        .map(header)
        .concat();
    let payload = json!({"bytes": BASE64.encode(event)}).to_string();
    let lengths = [16 + headers.len() + payload.len(), headers.len()].map(|length| (length as u32).to_be_bytes());
    with_checksum([with_checksum(lengths.concat()), headers, payload.into()].concat())
}

pub const STREAM_HEAD: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: application/vnd.amazon.eventstream\r\nconnection: close\r\n\r\n";

fn answer(request: &Request) -> Reply {
    let json =
        |status: u16, body: serde_json::Value| reply(status, &["content-type: application/json"], &body.to_string());
    if signer(request).is_none() && request.headers.get("authorization").is_none_or(|it| it != "Bearer SECRET-bearer") {
        // AWS quotes the request that it expected.
        return json(403, json!({"message": format!("The signature does not match: {:?}", request.headers)}));
    }
    let is_stream = request.path.ends_with("/invoke-with-response-stream");
    if request.method == "GET" {
        let backing = format!("arn:aws:bedrock:{REGION}::foundation-model/anthropic.claude-haiku-4-5-20251001-v1:0");
        return json(200, json!({"inferenceProfileSummaries": [], "models": [{"modelArn": backing}]}));
    } else if request.path.ends_with("/count-tokens") {
        return json(200, json!({"inputTokens": 7}));
    } else if request.path.starts_with("/v1/") {
        return model(request);
    }
    let mut body = request.json();
    assert!(body["model"].is_null() && body["stream"].is_null(), "Bedrock takes neither key");
    (body["model"], body["stream"]) = ("claude-haiku-4-5-20251001".into(), is_stream.into());
    let plain = model(&Request { body: body.to_string(), ..request.clone() });
    let events = str::from_utf8(&plain).unwrap().lines().filter_map(|line| line.strip_prefix("data: "));
    if is_stream { STREAM_HEAD.bytes().chain(events.flat_map(frame)).collect() } else { plain }
}

pub fn start() -> Mock {
    Mock::start(answer)
}
