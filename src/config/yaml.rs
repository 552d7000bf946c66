//! Reading YAML, and so JSON, within limits, with errors that name the file, line and key.

use std::cell::Cell;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use schemars::JsonSchema;
use serde::de::{self, DeserializeOwned, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use super::lenient::Spelled;
use crate::host::text::nearest;

const FILE_LIMIT: u64 = 16 << 20;
/// What a file may grow to in memory, aliases expanded.
const EXPANDED_LIMIT: usize = 128 << 20;
const DEPTH_LIMIT: usize = 128;
/// What a value costs beyond its text.
const VALUE_SIZE: usize = 96;

/// A parsed file, with its text kept so that a later error can be given a line.
#[derive(Debug, Clone)]
pub struct Document {
    pub name: String,
    text: String,
    pub value: Value,
}

/// What is wrong with the value at a path of keys.
#[derive(Debug)]
pub struct Problem {
    pub path: Vec<String>,
    pub message: String,
}

pub fn read_text(path: &Path) -> Result<String> {
    let read = std::fs::File::open(path).and_then(|file| crate::host::files::read_limited(file, FILE_LIMIT));
    let bytes = read.map_err(|error| {
        let remedy = if error.kind() == std::io::ErrorKind::FileTooLarge { "split it" } else { "check the path" };
        anyhow!("cannot read {}: {error}; {remedy}", path.display())
    })?;
    let text = String::from_utf8(bytes)
        .ok()
        .with_context(|| format!("{} is not UTF-8 text; save it as UTF-8", path.display()))?;
    Ok(text.strip_prefix('\u{feff}').map(str::to_owned).unwrap_or(text))
}

fn parse(text: &str) -> serde_yaml::Result<Value> {
    Bounded(&Cell::new(EXPANDED_LIMIT)).deserialize(serde_yaml::Deserializer::from_str(text))
}

/// libyaml holds all of a file before [`Bounded`] sees any of it. That takes memory for each value and each use of a
/// `%TAG`, and time for each value times its depth in brackets. So a file in which those could add up is first read
/// by a parser that streams, and stops at a limit.
fn check_cost(name: &str, text: &str) -> Result<()> {
    let (brackets, has_tag_directive) = (text.matches(['[', '{']).count(), text.contains("%TAG"));
    if text.len() <= 1 << 20 && brackets * text.len() <= 1 << 28 && !has_tag_directive {
        return Ok(());
    }
    // libyaml follows YAML 1.1, in which these end a line too.
    let text = text.replace(['\u{85}', '\u{2028}', '\u{2029}'], "\n");
    let options = granit_parser::options! {
        disallow_directives: has_tag_directive,
        flow_nesting_limit: DEPTH_LIMIT,
        block_nesting_limit: DEPTH_LIMIT,
    };
    for (count, event) in granit_parser::Parser::new_from_str_with_options(&text, options).enumerate() {
        event.map_err(|error| anyhow!("{name}:{}: {}", error.marker().line(), error.info()))?;
        ensure!(
            count < EXPANDED_LIMIT / VALUE_SIZE,
            "{name} passes the limit on the number of values; simplify or split it"
        );
    }
    Ok(())
}

impl Document {
    pub fn read(path: &Path) -> Result<Document> {
        Document::parse(path.display().to_string(), read_text(path)?)
    }

    pub fn parse(name: String, text: String) -> Result<Document> {
        if name.ends_with(".json") {
            // YAML has no escapes for the halves of a surrogate pair, which JSON writers use.
            let mut json = serde_json::Deserializer::from_str(&text);
            let value =
                Bounded(&Cell::new(EXPANDED_LIMIT)).deserialize(&mut json).and_then(|value| json.end().map(|()| value));
            let value = value.map_err(|error| anyhow!("{name}:{}: this is not valid JSON: {error}", error.line()))?;
            ensure!(value.is_object(), "{name}:1: expected a JSON object");
            return Ok(Document { name, text, value });
        }
        check_cost(&name, &text)?;
        let value = match parse(&text) {
            Ok(Value::Null) => Value::Object(Map::new()),
            Ok(value @ Value::Object(_)) => value,
            Ok(_) => anyhow::bail!("{name}:1: expected lines of the form `key: value`"),
            Err(error) => {
                let line = error.location().map_or(1, |location| location.line());
                let advice = match text.lines().nth(line - 1).unwrap_or_default().trim_start_matches(' ') {
                    written if written.starts_with('\t') => "; indent with spaces, not tabs",
                    written if written.starts_with("```") => "; remove the Markdown fence",
                    written if written.contains("*.") => "; put a name that starts with `*` in quotes",
                    _ if text.contains('\u{a0}') => "; the file has a no-break space, so retype the spaces near there",
                    _ => "",
                };
                anyhow::bail!("{name}:{line}: {error}{advice}")
            }
        };
        Ok(Document { name, text, value })
    }

    /// The whole document as a `T`.
    pub fn to<T: DeserializeOwned>(&self) -> Result<T> {
        typed(&self.value).map_err(|problem| self.blame(&problem))
    }

    /// Reads values such as `"20"` and `yes` as what they mean in a `T`.
    pub fn mend_for<T: DeserializeOwned + JsonSchema>(&mut self) {
        // Most files need nothing, and the schema takes time to make.
        if T::deserialize(&self.value).is_err() {
            let spelled = Spelled(&self.value).deserialize(serde_yaml::Deserializer::from_str(&self.text));
            let spelled = spelled.unwrap_or_else(|_| self.value.clone());
            super::lenient::mend(&mut self.value, &spelled, schemars::schema_for!(T).as_value());
        }
    }

    /// How many keys of `path` lead somewhere in this document.
    pub fn depth_of(&self, path: &[String]) -> usize {
        let mut value = Some(&self.value);
        let leads_on = |key: &&String| {
            value = value.and_then(|value| value.get(key.as_str()).or_else(|| value.get(key.parse::<usize>().ok()?)));
            value.is_some()
        };
        path.iter().take_while(leads_on).count()
    }

    pub fn blame(&self, problem: &Problem) -> anyhow::Error {
        let found = Find(&problem.path[..self.depth_of(&problem.path)])
            .deserialize(serde_yaml::Deserializer::from_str(&self.text));
        match found.err().and_then(|error| error.location()) {
            Some(location) => anyhow!("{}:{}: {}", self.name, location.line(), problem.message),
            None => anyhow!("{}: {}", self.name, problem.message),
        }
    }
}

impl Problem {
    /// `path` is written with dots.
    pub fn at(path: &str, message: impl fmt::Display) -> Problem {
        Problem { path: path.split('.').map(str::to_owned).collect(), message: format!("`{path}`: {message}") }
    }
}

pub fn typed<T: DeserializeOwned>(value: &Value) -> Result<T, Problem> {
    serde_path_to_error::deserialize(value).map_err(|error| {
        let key = |segment: &Segment| match segment {
            Segment::Seq { index } => Some(index.to_string()),
            Segment::Map { key } => Some(key.clone()),
            _ => None,
        };
        let mut path: Vec<String> = error.path().iter().filter_map(key).collect();
        let cause = error.inner().to_string();
        // serde quotes the word that it met, then each word that it knows.
        let mut quoted = cause.split('`').skip(1).step_by(2);
        let (met, known) = (quoted.next().unwrap_or_default(), quoted.collect::<Vec<_>>());
        let advice = nearest(met, known.iter().copied())
            .map_or_else(|| format!("use one of {}", known.join(", ")), |near| format!("did you mean `{near}`?"));
        let is_key = cause.starts_with("unknown field");
        if is_key && path.last().is_none_or(|last| last != met) {
            path.push(met.to_owned());
        }
        let dotted = path.join(".");
        let message = match cause.as_str() {
            _ if is_key => format!("unknown key `{dotted}`; {advice}"),
            cause if cause.starts_with("unknown variant") => format!("`{dotted}` cannot be `{met}`; {advice}"),
            cause if dotted.is_empty() => cause.to_owned(),
            cause => format!("`{dotted}`: {}", in_plain_words(cause)),
        };
        Problem { path, message }
    })
}

fn in_plain_words(cause: &str) -> String {
    let Some((found, expected)) =
        cause.strip_prefix("invalid ").and_then(|cause| cause.split_once(": ")?.1.rsplit_once(", expected "))
    else {
        return cause.replace("missing field", "missing key");
    };
    let expected = match expected {
        "a string" | "path string" => "text (put it in quotes)",
        "a sequence" => "a list, such as [a, b]",
        "a boolean" => "true or false",
        "f64" => "a number",
        "a nonzero u16" | "u16" => "a port from 1 to 65535",
        "u32" | "u64" => "a whole number",
        _ if expected.starts_with("a nonzero") => "a whole number from 1 up",
        _ if expected == "a map" || expected.starts_with("struct ") => "keys with values",
        _ => expected,
    };
    format!("expected {expected}, but found {}", crate::host::text::clip(found, 60))
}

/// Builds a value while counting its size, so that aliases cannot make a small file fill the memory.
#[derive(Clone, Copy)]
struct Bounded<'a>(&'a Cell<usize>);

impl Bounded<'_> {
    fn spend<E: de::Error>(self, bytes: usize) -> Result<(), E> {
        let left = self.0.get().checked_sub(bytes + VALUE_SIZE);
        left.map(|left| self.0.set(left)).ok_or_else(|| {
            E::custom(format!("the file expands past the limit of {} MiB; use fewer aliases", EXPANDED_LIMIT >> 20))
        })
    }
}

impl<'de> DeserializeSeed<'de> for Bounded<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.spend(0)?;
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Bounded<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a value without a `!tag` (quote text that starts with `!`)")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_none<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    /// `5.0` is as good as `5`.
    fn visit_f64<E: de::Error>(self, value: f64) -> Result<Value, E> {
        match value {
            _ if !value.is_finite() => Err(E::custom("expected a finite number")),
            _ if value.fract() == 0.0 && value.abs() < 1e15 => Ok((value as i64).into()),
            _ => Ok(value.into()),
        }
    }

    fn visit_str<E: de::Error>(self, value: &str) -> Result<Value, E> {
        self.spend(value.len()).map(|()| value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect()
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key_seed(Key(|key: &str| {
            map.contains_key(key).then(|| format!("the key `{key}` is given twice; keep one"))
        }))? {
            self.spend(key.len())?;
            map.insert(key, entries.next_value_seed(self)?);
        }
        Ok(Value::Object(map))
    }
}

/// Reads a key, and fails with its location if the closure has a complaint about it.
struct Key<F>(F);

impl<'de, F: FnOnce(&str) -> Option<String>> DeserializeSeed<'de> for Key<F> {
    type Value = String;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<String, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl<F: FnOnce(&str) -> Option<String>> Visitor<'_> for Key<F> {
    type Value = String;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a key (quote text that starts with `{`)")
    }

    fn visit_str<E: de::Error>(self, key: &str) -> Result<String, E> {
        self.0(key).map_or_else(|| Ok(key.to_owned()), |complaint| Err(E::custom(complaint)))
    }
}

/// Fails at the end of a path of keys. The parser tells locations only through its errors.
struct Find<'a>(&'a [String]);

impl<'de> DeserializeSeed<'de> for Find<'_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Find<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("more keys")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let Some((index, rest)) = self.0.split_first() else { return Err(de::Error::custom("here")) };
        for _ in 0..index.parse().unwrap_or(0) {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Find(rest)).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        let Some((wanted, rest)) = self.0.split_first() else { return Err(de::Error::custom("here")) };
        while let Some(key) =
            entries.next_key_seed(Key(|key: &str| (key == wanted && rest.is_empty()).then(String::new)))?
        {
            if key == *wanted {
                return entries.next_value_seed(Find(rest));
            }
            entries.next_value::<IgnoredAny>()?;
        }
        Ok(())
    }
}
