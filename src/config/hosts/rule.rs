//! A pattern of hosts and ports, as a config writes it.

use std::fmt;
use std::net::IpAddr;
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};

use super::address::{Reach, reach};
use super::host::{Host, Target, split_port};

/// Those of a rule that names none.
pub const DEFAULT_PORTS: [u16; 2] = [80, 443];

const FORMS: &str = "example.com, example.com:22, *.example.com, 203.0.113.7, 203.0.113.0/24 and *";

/// One entry of `allowed_domains`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Rule {
    pattern: Pattern,
    port: Option<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
enum Pattern {
    AnyPublic,
    Name(String),
    /// Holds the dot too, so that it matches whole labels only.
    Below(String),
    Range(IpNet),
}

impl FromStr for Rule {
    type Err = String;

    fn from_str(text: &str) -> Result<Rule, String> {
        let parse = |text: &str| -> Result<Rule, &'static str> {
            if text.contains("://") {
                return Err("give the host alone, without a scheme or path");
            }
            let (host, port) = split_port(text)?;
            let pattern = match (host, host.strip_prefix("*.")) {
                ("*", _) => Pattern::AnyPublic,
                (_, Some(parent)) => match parent.parse()? {
                    Host::Name(name) => Pattern::Below(format!(".{name}")),
                    Host::Ip(_) => return Err("write a range of addresses like 203.0.113.0/24"),
                },
                _ if host.contains('*') => return Err("`*` stands alone, or first, as in *.example.com"),
                _ if host.contains('/') => {
                    let range: IpNet = host
                        .trim_matches(['[', ']'])
                        .parse()
                        .map_err(|_| "give a host without a path, or a range like 203.0.113.0/24")?;
                    if range.trunc().addr().to_canonical() != range.trunc().addr() {
                        return Err("write a range of IPv4 addresses like 203.0.113.0/24");
                    }
                    Pattern::Range(range.trunc())
                }
                _ => match host.parse()? {
                    Host::Name(name) => Pattern::Name(name),
                    Host::Ip(ip) => Pattern::Range(ip.into()),
                },
            };
            Ok(Rule { pattern, port })
        };
        parse(text.trim()).map_err(|why| format!("`{text}` is not a host: {why}. The forms are {FORMS}"))
    }
}

impl TryFrom<String> for Rule {
    type Error = String;

    fn try_from(text: String) -> Result<Rule, String> {
        text.parse()
    }
}

impl From<Rule> for String {
    fn from(rule: Rule) -> String {
        rule.to_string()
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.pattern {
            Pattern::AnyPublic => f.write_str("*"),
            Pattern::Name(name) => f.write_str(name),
            Pattern::Below(suffix) => write!(f, "*{suffix}"),
            Pattern::Range(range) if range.prefix_len() == range.max_prefix_len() => Host::from(range.addr()).fmt(f),
            Pattern::Range(IpNet::V4(range)) => range.fmt(f),
            Pattern::Range(IpNet::V6(range)) => write!(f, "[{range}]"),
        }?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl Rule {
    pub fn is_any_host(&self) -> bool {
        self.pattern == Pattern::AnyPublic
    }

    /// A rule for this host: on this port alone, unless it is one of the usual two.
    pub fn naming(host: &Host, port: u16) -> Rule {
        let pattern = match host {
            Host::Name(name) => Pattern::Name(name.clone()),
            Host::Ip(ip) => Pattern::Range((*ip).into()),
        };
        Rule { pattern, port: Some(port).filter(|port| !DEFAULT_PORTS.contains(port)) }
    }

    /// The one name that it covers, if it is for a name.
    pub fn name(&self) -> Option<&str> {
        if let Pattern::Name(name) = &self.pattern { Some(name) } else { None }
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }

    /// Of two rules that cover a target, the one that covers less has more of this.
    pub fn closeness(&self) -> (usize, bool) {
        let of_host = match &self.pattern {
            Pattern::AnyPublic => 0,
            Pattern::Below(suffix) => suffix.len(),
            Pattern::Range(range) => 1 + usize::from(range.prefix_len()),
            Pattern::Name(_) => usize::MAX,
        };
        (of_host, self.port.is_some())
    }

    pub fn ports(&self) -> &[u16] {
        if self.port.is_some() { self.port.as_slice() } else { &DEFAULT_PORTS }
    }

    pub fn range(&self) -> Option<IpNet> {
        if let Pattern::Range(range) = self.pattern { Some(range) } else { None }
    }

    /// Whether it is a range that holds `ip`, and names no other port.
    pub fn lists_address(&self, ip: IpAddr, port: u16) -> bool {
        self.range().is_some_and(|range| range.contains(&ip.to_canonical()))
            && self.port.is_none_or(|only| only == port)
    }

    /// Whatever the port.
    pub fn covers_host(&self, host: &Host) -> bool {
        match (&self.pattern, host) {
            (Pattern::AnyPublic, Host::Name(_)) => true,
            (Pattern::AnyPublic, Host::Ip(ip)) => reach(*ip) == Reach::Public,
            (Pattern::Name(allowed), Host::Name(name)) => allowed == name,
            (Pattern::Below(suffix), Host::Name(name)) => name.ends_with(suffix),
            (Pattern::Range(range), Host::Ip(ip)) => range.contains(ip),
            _ => false,
        }
    }

    pub fn covers(&self, target: &Target) -> bool {
        self.ports().contains(&target.port) && self.covers_host(&target.host)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rule_reads_back_as_it_prints() {
        for text in ["*", "*:22", "*.example.com", "a.test:8080", "10.0.0.0/8:5432", "[::1]:80", "[2001:db8::/32]"] {
            assert_eq!(text.parse::<Rule>().unwrap().to_string(), text);
        }
        for text in ["https://example.com", "example.com/path", "a.*.test", "*example.com", "*.10.0.0.1", ""] {
            assert!(text.parse::<Rule>().is_err(), "{text}");
        }
    }
}
