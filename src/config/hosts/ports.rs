//! Ports and ranges of them, as `host_ports` and `publish` write them.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// Each port takes a listener, and so a descriptor.
const RANGE_LIMIT: usize = 512;

/// `5432` or `8000-8010`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Ports {
    first: u16,
    last: u16,
}

/// `3000`, `8080:3000` or `8000-8010:9000-9010`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct Published {
    host: Ports,
    jail: Ports,
}

impl Ports {
    pub fn each(self) -> RangeInclusive<u16> {
        self.first..=self.last
    }

    fn parse(text: &str) -> Result<Ports, String> {
        let port = |text: &str| text.parse().ok().filter(|port| *port != 0 && !text.starts_with('+'));
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let (first, last) = port(first).zip(port(last)).ok_or("expected a port from 1 to 65535")?;
        match (Ports { first, last }) {
            _ if first > last => Err("the lower port comes first".into()),
            ports if ports.each().len() > RANGE_LIMIT => Err(format!("a range has {RANGE_LIMIT} ports at most")),
            ports => Ok(ports),
        }
    }
}

impl Published {
    /// Each port of the host's, with the jail's that it leads to.
    pub fn pairs(self) -> impl Iterator<Item = (u16, u16)> {
        self.host.each().zip(self.jail.each())
    }
}

impl From<u16> for Ports {
    fn from(port: u16) -> Ports {
        Ports { first: port, last: port }
    }
}

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Result<Ports, String> {
        Ports::parse(text).map_err(|why| format!("cannot read `{text}`: {why}; write 5432, or 8000-8010"))
    }
}

impl FromStr for Published {
    type Err = String;

    fn from_str(text: &str) -> Result<Published, String> {
        let parse = || {
            let (host, jail) = text.split_once(':').unwrap_or((text, text));
            let (host, jail) = (Ports::parse(host)?, Ports::parse(jail)?);
            let is_even = host.each().len() == jail.each().len();
            if is_even { Ok(Published { host, jail }) } else { Err("the two ranges differ in length".to_owned()) }
        };
        parse().map_err(|why| {
            format!("cannot read `{text}`: {why}; write 3000, HOST:JAIL as in 8080:3000, or 8000-8010:9000-9010")
        })
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last { self.first.fmt(f) } else { write!(f, "{}-{}", self.first, self.last) }
    }
}

impl fmt::Display for Published {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.host == self.jail { self.host.fmt(f) } else { write!(f, "{}:{}", self.host, self.jail) }
    }
}

/// In a config, a single port is a number and all else is text.
macro_rules! number_or_text {
    ($($name:ident),*) => {$(
        impl TryFrom<Value> for $name {
            type Error = String;

            fn try_from(value: Value) -> Result<$name, String> {
                value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
            }
        }

        impl From<$name> for Value {
            fn from(ports: $name) -> Value {
                let text = ports.to_string();
                text.parse::<u16>().map_or(text.into(), Value::from)
            }
        }

        impl JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!({"type": ["integer", "string"], "minimum": 1, "maximum": 65535, "pattern": "^[0-9:-]+$"})
            }
        }
    )*};
}

number_or_text!(Ports, Published);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_read_back_as_they_print() {
        for text in ["3000", "8080:3000", "8000-8002", "8000-8002:9000-9002"] {
            assert_eq!(text.parse::<Published>().unwrap().to_string(), text);
        }
        assert_eq!(Vec::from_iter("1-2:8-9".parse::<Published>().unwrap().pairs()), [(1, 8), (2, 9)]);
        for text in ["", "0", "65536", "+80", "9-8", "1-9999", "1-2:3", "1:2:3", "a", "80-", "127.0.0.1:80"] {
            assert!(text.parse::<Published>().is_err(), "{text}");
        }
        assert!("80:81".parse::<Ports>().is_err());
    }
}
