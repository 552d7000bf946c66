//! The one parser of hosts. What it accepts, every resolver reads the same way.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::str::FromStr;

/// A lower-case DNS name without its final dot, or an address.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Host {
    Name(String),
    Ip(IpAddr),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Target {
    pub host: Host,
    pub port: u16,
}

impl From<IpAddr> for Host {
    fn from(ip: IpAddr) -> Host {
        Host::Ip(ip.to_canonical())
    }
}

impl FromStr for Host {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Host, &'static str> {
        if let Some(inner) = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')) {
            return inner
                .parse::<Ipv6Addr>()
                .map(|ip| IpAddr::V6(ip).into())
                .map_err(|_| "brackets must hold an IPv6 address");
        }
        if let Ok(ip) = text.parse::<IpAddr>() {
            return Ok(ip.into());
        }
        let name = text.strip_suffix('.').unwrap_or(text);
        if !name.is_ascii() {
            return Err("write a name with accents in its xn-- form");
        }
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && !label.starts_with('-')
                && label.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte))
        };
        if name.len() > 253 || !name.split('.').all(is_label) {
            return Err("a name is letters, digits and hyphens, with single dots between");
        }
        let name = name.to_ascii_lowercase();
        // Resolvers read `127.1`, `2130706433` and `0x7f.1` as addresses.
        let last = name.rsplit('.').next().unwrap_or_default();
        if last.bytes().all(|byte| byte.is_ascii_digit())
            || last.strip_prefix("0x").is_some_and(|hex| hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
        {
            return Err("write an address as four decimal numbers");
        }
        Ok(Host::Name(name))
    }
}

/// Splits off a final `:port`. The colons of a bare IPv6 address are not one.
pub(super) fn split_port(text: &str) -> Result<(&str, Option<u16>), &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.contains(':') || host.ends_with(']') => {
            let port = port.parse().ok().filter(|number| *number != 0 && !port.starts_with('+'));
            Ok((host, Some(port.ok_or("a port is a number from 1 to 65535")?)))
        }
        _ => Ok((text, None)),
    }
}

impl Target {
    /// Parses `host[:port]`.
    pub fn parse(text: &str, default_port: u16) -> Result<Target, &'static str> {
        let (host, port) = split_port(text)?;
        Ok(Target { host: host.parse()?, port: port.unwrap_or(default_port) })
    }

    /// Which of the company's proxies a tunnel to it would use.
    pub fn scheme(&self) -> &'static str {
        if self.port == 80 { "http" } else { "https" }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Host::Name(name) => f.write_str(name),
            Host::Ip(IpAddr::V4(ip)) => write!(f, "{ip}"),
            Host::Ip(IpAddr::V6(ip)) => write!(f, "[{ip}]"),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_host_are_equal() {
        assert_eq!("Files.Example.COM.".parse(), Ok(Host::Name("files.example.com".into())));
        assert_eq!("[::ffff:127.0.0.1]".parse::<Host>(), "127.0.0.1".parse());
        assert_eq!(Target::parse("[::1]:22", 80).unwrap().to_string(), "[::1]:22");
        assert_eq!(Target::parse("::1", 80).unwrap().to_string(), "[::1]:80");
    }

    #[test]
    fn what_a_resolver_might_read_differently_is_refused() {
        let long = format!("{}.test", "a".repeat(64));
        for text in [
            "",
            ".",
            "a..test",
            "a.test..",
            "a.test\0.b.test",
            "a.test\n",
            "a b.test",
            "a%2e.test",
            "u@a.test",
            "a.test/x",
            "127.1",
            "2130706433",
            "0x7f.0x1",
            "010.0.0.1",
            "bücher.test",
            "[a.test]",
            "fe80::1%eth0",
            "-a.test",
            &long,
        ] {
            assert!(text.parse::<Host>().is_err(), "{text:?}");
        }
        for text in ["a.test:0", "a.test:65536", "a.test:+80", "a.test:"] {
            assert!(Target::parse(text, 80).is_err(), "{text:?}");
        }
    }
}
