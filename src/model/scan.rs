//! One pass over a request's JSON that builds nothing. It sees every key, so repeating one hides nothing.

use std::borrow::Cow;
use std::fmt;

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

/// What lies at a path.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Found<'a> {
    /// The path's last key itself, before its value.
    Key,
    Text(&'a str),
    /// Without its fraction, and 0 if it is negative.
    Number(u64),
    Bool(bool),
    Null,
}

/// Calls `see` with each key and plain value of the object in `body`, and the keys that lead there. Lists add nothing
/// to a path. The values of `opaque` keys are skipped.
pub fn scan(body: &[u8], opaque: &[&str], mut see: impl FnMut(&[Cow<'_, str>], Found<'_>)) -> serde_json::Result<()> {
    let mut deserializer = serde_json::Deserializer::from_slice(body);
    de::Deserializer::deserialize_map(&mut deserializer, &mut Walk { path: Vec::new(), opaque, see: &mut see })?;
    deserializer.end()
}

/// A path's last two keys. One that it lacks is `None`.
pub fn ends<'a>(path: &'a [Cow<'_, str>]) -> (Option<&'a str>, &'a str) {
    let mut keys = path.iter().rev().map(|key| &**key);
    let last = keys.next().unwrap_or_default();
    (keys.next(), last)
}

type See<'a> = &'a mut dyn FnMut(&[Cow<'_, str>], Found<'_>);

struct Walk<'a, 'de> {
    path: Vec<Cow<'de, str>>,
    opaque: &'a [&'a str],
    see: See<'a>,
}

#[derive(serde::Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, str>);

impl Walk<'_, '_> {
    fn tell<E>(&mut self, found: Found<'_>) -> Result<(), E> {
        (self.see)(&self.path, found);
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for &mut Walk<'_, 'de> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Walk<'_, 'de> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(Key(key)) = entries.next_key()? {
            let is_opaque = self.opaque.contains(&&*key);
            self.path.push(key);
            self.tell(Found::Key)?;
            if is_opaque {
                entries.next_value::<IgnoredAny>()?;
            } else {
                entries.next_value_seed(&mut *self)?;
            }
            self.path.pop();
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while items.next_element_seed(&mut *self)?.is_some() {}
        Ok(())
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.tell(Found::Text(text))
    }

    fn visit_bool<E>(self, value: bool) -> Result<(), E> {
        self.tell(Found::Bool(value))
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        self.tell(Found::Null)
    }

    fn visit_i64<E>(self, number: i64) -> Result<(), E> {
        self.tell(Found::Number(number.try_into().unwrap_or(0)))
    }

    fn visit_u64<E>(self, number: u64) -> Result<(), E> {
        self.tell(Found::Number(number))
    }

    fn visit_f64<E>(self, number: f64) -> Result<(), E> {
        self.tell(Found::Number(number as u64))
    }
}
