//! What the jail sends to the proxy and to DNS.

use std::net::{IpAddr, Ipv4Addr};
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use brig::net::egress::greeting::{self, Greeting};
use brig::net::egress::{dns, proxy, socks};
use brig::net::{Host, Reach, Rule, Rules, Target, reach};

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
