//! What must hold for any bytes that a parser is given. `properties.rs` tries these in CI, and the
//! targets in fuzz/ at length.

use std::net::{IpAddr, Ipv4Addr};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use brig::model::messages::{Messages, request};
use brig::model::reader::Reader;
use brig::model::{Dialect, openai};
use brig::net::egress::greeting::{self, Greeting};
use brig::net::egress::{dns, proxy, socks};
use brig::net::{Host, Reach, Rule, Rules, Target, reach};
use serde_json::{Value, json};

/// A target reads back as it prints, and a URL parser, which takes odd numbers for addresses, agrees.
fn assert_unambiguous(target: &Target) {
    assert_eq!(Target::parse(&target.to_string(), 1).as_ref(), Ok(target));
    if let (Host::Name(name), Ok(url)) = (&target.host, reqwest::Url::parse(&format!("http://{target}/"))) {
        assert_eq!(url.domain(), Some(name.as_str()));
    }
}

/// A rule and a target, with a space between.
pub fn hosts(data: &[u8]) {
    let text = String::from_utf8_lossy(data);
    let (rule, target) = text.split_once(' ').unwrap_or((&text, &text));
    let (rule, target) = (rule.parse::<Rule>().ok(), Target::parse(target, 443).ok());
    rule.iter().for_each(|rule| assert_eq!(rule.to_string().parse().as_ref(), Ok(rule)));
    let Some(target) = target else { return };
    assert_unambiguous(&target);
    assert!(Rules::default().judge(&target).is_err());
    assert!(target.to_string().parse::<Rule>().unwrap().covers(&target));
    if let (Some(rule), Host::Ip(ip)) = (rule.filter(|rule| rule.covers(&target)), &target.host) {
        assert!(reach(*ip) == Reach::Public || rule.range().is_some_and(|range| range.contains(ip)));
    }
}

pub fn connect(data: &[u8]) {
    if let Ok((target, _)) = proxy::parse_connect(data) {
        assert!(data.trim_ascii_start().starts_with(b"CONNECT "));
        assert_unambiguous(&target);
    }
}

pub fn socks(data: &[u8]) {
    for token in [None, Some("pw")] {
        let mut client = tokio::io::join(data, Vec::new());
        let polled = pin!(socks::handshake(&mut client, token)).poll(&mut Context::from_waker(Waker::noop()));
        match polled {
            Poll::Ready(Ok(Some(target))) => {
                assert_unambiguous(&target);
                assert!(token.is_none() || data.windows(3).any(|login| login == b"\x02pw"));
            }
            Poll::Ready(Ok(None)) => assert!(!client.writer().is_empty(), "refused without a word"),
            other => assert!(other.is_ready()),
        }
    }
}

pub fn dns(data: &[u8]) {
    let address = Ipv4Addr::new(127, 128, 0, 1);
    let known = dns::answer(data, |host, _| {
        assert_unambiguous(&Target { host: host.clone(), port: 53 });
        assert!(host.to_string().parse::<IpAddr>().is_err());
        Some(address)
    });
    let (Some(known), Some(unknown)) = (known, dns::answer(data, |_, _| None)) else { return };
    assert!(known[..2] == data[..2] && known.len() <= data.len() + 16);
    assert!(known[7] == 0 || known.ends_with(&address.octets()));
    assert_eq!((unknown[3] & 15, unknown[7]), (3, 0));
    assert_eq!(dns::answer(&known, |_, _| None), None, "a reply was answered");
}

/// Sending a greeting in pieces never gets a name past the check.
pub fn greeting(data: &[u8]) {
    for port in [80, 443] {
        if let whole @ Greeting::Names(_) = greeting::read(data, port) {
            for length in (0..data.len()).step_by(data.len() / 32 + 1).chain(0..data.len().min(8)) {
                let start = greeting::read(&data[..length], port);
                assert!(start == whole || start == Greeting::Incomplete, "{start:?} after {length} bytes");
            }
        }
    }
}

/// What a plain reading of the JSON finds, the broker's single pass finds too.
pub fn api_request(data: &[u8]) {
    let (Ok(summary), Ok(body)) = (request::summarize(data), serde_json::from_slice::<Value>(data)) else { return };
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let has_tool = |kind: &str| {
        items(&body["tools"]).iter().any(|tool| tool["type"].as_str().is_some_and(|name| name.starts_with(kind)))
    };
    let mut blocks = items(&body["messages"]).into_iter().flat_map(|message| items(&message["content"]));
    let fetches = body.get("mcp_servers").is_some()
        || has_tool("web_fetch")
        || has_tool("code_execution")
        || blocks.any(|block| block["source"]["type"] == "url");
    assert!(body.is_object());
    assert!(!fetches || summary.reaches_out.is_some());
    assert!(!has_tool("web_search") || summary.searches_web || summary.reaches_out.is_some());
}

/// The same of OpenAI's APIs. Asking for the usage changes nothing else.
pub fn openai_request(data: &[u8]) {
    let _ = (openai::Chat.news(data), openai::Chat.opening_texts(data));
    let summary = openai::request::summarize(&Default::default(), data);
    let (Ok(summary), Ok(body)) = (summary, serde_json::from_slice::<Value>(data)) else { return };
    let items = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let entries = [items(&body["input"]), items(&body["messages"])].concat();
    let mut tools = entries.iter().chain([&body]).flat_map(|holder| items(&holder["tools"]));
    let is_remote = |url: &Value| url.as_str().is_some_and(|url| !url.starts_with("data:"));
    let mut parts = entries.iter().flat_map(|entry| items(&entry["content"]));
    let fetches = tools.any(|tool| tool["type"] == "mcp" || tool["type"] == "web_search")
        || parts.any(|part| is_remote(&part["image_url"]) || is_remote(&part["image_url"]["url"]));
    assert!(!fetches || summary.reaches_out.is_some() || summary.searches_web);
    if let Some(changed) = openai::Chat.asking_for_usage(data) {
        let changed: Value = serde_json::from_slice(&changed).unwrap();
        assert_eq!(changed["stream_options"]["include_usage"], true);
        let mut expected = body.clone();
        expected["stream_options"] = changed["stream_options"].clone();
        assert_eq!(changed, expected);
    }
}

/// A reply reads the same wherever its chunks end.
pub fn event_stream(data: &[u8]) {
    let dialects: [&'static dyn Dialect; 3] = [&Messages, &openai::Responses, &openai::Chat];
    for (dialect, is_stream) in dialects.into_iter().flat_map(|dialect| [(dialect, true), (dialect, false)]) {
        let read = |size: usize| {
            let mut reader = Reader::new(dialect, is_stream);
            data.chunks(size).map(Some).chain([None]).for_each(|chunk| reader.feed(chunk));
            (reader.reading.charge(&Default::default(), 300, Default::default()), reader.reading)
        };
        assert_eq!(read(data.len() % 7 + 1), read(usize::MAX));
    }
}

/// Text reads back exactly, as a key and as a value at any depth.
pub fn yaml(data: &[u8]) {
    let text = String::from_utf8_lossy(data).into_owned();
    let value = json!({&text: [&text, {&text: &text, "next": [[&text], [], {}]}], "last of all": &text});
    for (written, expected) in [
        (brig::host::yaml_out::document(&value), value.clone()),
        (brig::host::yaml_out::item(&value, 2), json!([value])),
    ] {
        assert!(!written.contains(|c: char| c.is_control() && c != '\n' && c != '\t'));
        assert_eq!(serde_yaml::from_str::<Value>(&written).ok(), Some(expected), "{written}");
    }
}

/// Each file that a Codex patch is taken to leave is named on a heading line of its own.
pub fn patch(data: &[u8]) {
    let patch = String::from_utf8_lossy(data);
    for path in brig::hooks::handler::patched_paths(&patch) {
        assert!(patch.lines().any(|line| line.starts_with("*** ") && line.trim_end().ends_with(path)), "{path:?}");
    }
}
