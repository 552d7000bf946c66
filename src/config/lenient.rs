//! Values as people type them: `"20"` for a number, `yes` for true, `8080` for text, nothing for an empty file.
//!
//! The schema says what each place wants, so text that merely looks like a number stays text.

use std::fmt;

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use crate::host::json::items;

/// Mends each value in `value` that is plainly meant as what `schema` wants. `spelled` is the same tree with numbers
/// and booleans as the file has them, so that `1.10` does not become `1.1`.
pub fn mend(value: &mut Value, spelled: &Value, schema: &Value) {
    Place { root: schema, shapes: alternatives(schema, schema), is_entry: false }.mend(value, spelled);
}

struct Place<'a> {
    root: &'a Value,
    /// A value here may fit any of these schemas.
    shapes: Vec<&'a Value>,
    /// Its key is the user's own, such as a file's name.
    is_entry: bool,
}

fn alternatives<'a>(schema: &'a Value, root: &'a Value) -> Vec<&'a Value> {
    let referred = schema["$ref"].as_str().and_then(|path| root.pointer(path.strip_prefix('#')?));
    let listed = items(&schema["anyOf"]).iter().chain(items(&schema["oneOf"]));
    referred.into_iter().chain(listed).flat_map(|inner| alternatives(inner, root)).chain([schema]).collect()
}

fn boolean(word: &str) -> Option<bool> {
    match word.trim().to_lowercase().as_str() {
        "true" | "yes" | "y" | "on" | "1" => Some(true),
        "false" | "no" | "n" | "off" | "0" => Some(false),
        _ => None,
    }
}

fn number(word: &str) -> Option<Value> {
    let digits = word.trim().trim_start_matches('$').replace('_', "");
    let number = digits.parse::<f64>().ok().filter(|number| number.is_finite())?;
    Some(if number.fract() == 0.0 && number.abs() < 1e15 { (number as i64).into() } else { number.into() })
}

impl<'a> Place<'a> {
    fn takes(&self, kind: &str) -> bool {
        self.shapes.iter().any(|shape| shape["type"] == kind || items(&shape["type"]).iter().any(|one| one == kind))
    }

    fn inner(&self, pick: impl Fn(&'a Value) -> Option<&'a Value>, is_entry: bool) -> Place<'a> {
        let picked = self.shapes.iter().filter_map(|shape| pick(shape));
        Place { root: self.root, shapes: picked.flat_map(|it| alternatives(it, self.root)).collect(), is_entry }
    }

    fn at_key(&self, key: &str) -> Place<'a> {
        let named = self.inner(|shape| shape["properties"].get(key), false);
        if named.shapes.is_empty() { self.inner(|shape| shape.get("additionalProperties"), true) } else { named }
    }

    fn mend(&self, value: &mut Value, spelled: &Value) {
        match value {
            Value::Object(map) => map.iter_mut().for_each(|(key, value)| self.at_key(key).mend(value, &spelled[key])),
            Value::Array(list) => {
                let item = self.inner(|shape| shape.get("items"), false);
                list.iter_mut().enumerate().for_each(|(index, value)| item.mend(value, &spelled[index]));
            }
            _ => self.meant(value, spelled).into_iter().for_each(|meant| *value = meant),
        }
    }

    fn meant(&self, scalar: &Value, spelled: &Value) -> Option<Value> {
        let word = spelled.as_str().map_or_else(|| scalar.to_string(), str::to_owned);
        let takes_number = self.takes("integer") || self.takes("number");
        match scalar {
            Value::Null => (self.is_entry && self.takes("string")).then(|| "".into()),
            Value::Number(_) if takes_number => None,
            Value::Bool(_) if self.takes("boolean") => None,
            _ if self.takes("string") => Some(word.into()),
            _ if self.takes("boolean") => boolean(&word).map(Value::from),
            _ => number(&word).filter(|_| takes_number),
        }
    }
}

/// Reads a file again that gave this value, and takes each number and boolean as its text.
pub struct Spelled<'a>(pub &'a Value);

impl<'de> DeserializeSeed<'de> for Spelled<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        match self.0 {
            Value::Object(_) | Value::Array(_) => deserializer.deserialize_any(self),
            Value::Null => Value::deserialize(deserializer),
            _ => String::deserialize(deserializer).map(Value::from),
        }
    }
}

impl<'de> Visitor<'de> for Spelled<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("what was read before")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Value, A::Error> {
        items(self.0).iter().map(|item| list.next_element_seed(Spelled(item)).map(Value::from)).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = entries.next_value_seed(Spelled(&self.0[&key]))?;
            map.insert(key, value);
        }
        Ok(map.into())
    }
}
