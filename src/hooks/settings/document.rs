//! Edits to JSON text that leave every other byte as it was, so that removing what was added
//! gives back the original.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::value::RawValue;

use crate::hooks::{line_ending, split_mark};

/// Always a valid JSON object. A path into it is a list of keys, with array indexes in decimal.
pub struct Document {
    text: String,
}

/// A member of an object, or an element of an array.
struct Child {
    key: String,
    /// Where its key starts, or its value if it has no key.
    start: usize,
    value: Range<usize>,
}

struct Members;

impl<'de> Visitor<'de> for Members {
    type Value = Vec<(&'de RawValue, &'de RawValue)>;

    fn expecting(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

impl Document {
    pub fn parse(text: &str) -> Result<Document> {
        let is_blank = split_mark(text).1.trim().is_empty();
        let document = Document { text: if is_blank { "{}\n" } else { text }.into() };
        ensure!(document.value()?.is_object(), "it is not a JSON object");
        // These are the objects that get edited, where a key given twice would be ambiguous.
        document.children(document.find(&[])?)?;
        if let Ok(hooks) = document.find(&["hooks"]) {
            document.children(hooks)?;
        }
        Ok(document)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn value(&self) -> Result<Value> {
        Ok(serde_json::from_str(split_mark(&self.text).1)?)
    }

    fn span(&self, part: &str) -> Range<usize> {
        let start = part.as_ptr().addr() - self.text.as_ptr().addr();
        start..start + part.len()
    }

    fn children(&self, container: Range<usize>) -> Result<Vec<Child>> {
        let text = &self.text[container];
        let child = |key, first: &RawValue, value: &RawValue| Child {
            key,
            start: self.span(first.get()).start,
            value: self.span(value.get()),
        };
        if text.starts_with('[') {
            let elements: Vec<&RawValue> = serde_json::from_str(text)?;
            return Ok(elements
                .iter()
                .enumerate()
                .map(|(index, value)| child(index.to_string(), value, value))
                .collect());
        }
        let mut seen = HashSet::new();
        let mut children = Vec::new();
        if text.starts_with('{') {
            for (raw_key, value) in serde_json::Deserializer::from_str(text).deserialize_map(Members)? {
                let key: String = serde_json::from_str(raw_key.get())?;
                ensure!(seen.insert(key.clone()), "the key `{key}` appears twice");
                children.push(child(key, raw_key, value));
            }
        }
        Ok(children)
    }

    fn find(&self, path: &[&str]) -> Result<Range<usize>> {
        path.iter().try_fold(self.span(split_mark(&self.text).1.trim()), |container, key| {
            let child = self.children(container)?.into_iter().find(|child| child.key == *key);
            Ok(child.with_context(|| format!("`{key}` is missing"))?.value)
        })
    }

    /// The spaces and tabs that open the line on which `position` lies.
    fn margin(&self, position: usize) -> &str {
        let line = &self.text[self.text[..position].rfind('\n').map_or(0, |end| end + 1)..];
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }

    /// Adds a last member to the object at `path`, or without a key a last element to the array.
    pub fn append(&mut self, path: &[&str], key: Option<&str>, value: &Value) -> Result<()> {
        let container = self.find(path)?;
        let (opener, kind) = if key.is_some() { ('{', "an object") } else { ('[', "an array") };
        ensure!(self.text[container.clone()].starts_with(opener), "`{}` should be {kind}", path.join("."));
        let first = self.children(self.find(&[])?)?.into_iter().next();
        let step = first.map(|first| self.margin(first.start)).filter(|step| !step.is_empty()).unwrap_or("  ");
        let mut pretty = Vec::new();
        value.serialize(&mut Serializer::with_formatter(&mut pretty, PrettyFormatter::with_indent(step.as_bytes())))?;
        let label = key.map(|key| format!("{}: ", Value::from(key))).unwrap_or_default();
        let lines = format!("\n{label}{}", String::from_utf8(pretty)?);
        let ending = line_ending(&self.text);
        let indented = |margin: &str| lines.replace('\n', &format!("{ending}{margin}"));
        let (position, addition) = match self.children(container.clone())?.last() {
            Some(last) if self.text[container.start..last.start].contains('\n') => {
                (last.value.end, format!(",{}", indented(self.margin(last.start))))
            }
            Some(last) => (last.value.end, format!(", {label}{value}")),
            None => {
                let margin = self.margin(container.start);
                (container.start + 1, format!("{}{ending}{margin}", indented(&format!("{margin}{step}"))))
            }
        };
        self.text.insert_str(position, &addition);
        Ok(())
    }

    pub fn set_string(&mut self, path: &[&str], value: &str) -> Result<()> {
        self.text.replace_range(self.find(path)?, &Value::from(value).to_string());
        Ok(())
    }

    /// Removes the value at `path`, and returns whether that left its container empty.
    pub fn remove(&mut self, path: &[&str]) -> Result<bool> {
        let (key, parent) = path.split_last().context("the whole document cannot be removed")?;
        let container = self.find(parent)?;
        let children = self.children(container.clone())?;
        let index =
            children.iter().position(|child| child.key == *key).with_context(|| format!("`{key}` is missing"))?;
        let cut = match (index, &children[..]) {
            (_, [only]) => {
                let closing = format!("{}{}", line_ending(&self.text), self.margin(container.start));
                let after = &self.text[only.value.end..container.end];
                container.start + 1..only.value.end + if after.starts_with(&closing) { closing.len() } else { 0 }
            }
            (0, _) => children[0].start..children[1].start,
            _ => children[index - 1].value.end..children[index].value.end,
        };
        self.text.replace_range(cut, "");
        Ok(children.len() == 1)
    }
}
