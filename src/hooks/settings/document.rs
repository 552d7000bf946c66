//! Edits to JSON text that leave every other byte as it was, so that removing what was added
//! gives back the original.

use std::collections::HashSet;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use jsonc_parser::common::Ranged;
use jsonc_parser::{ast, parse_to_ast};
use serde::Serialize;
use serde_json::Value;
use serde_json::ser::{PrettyFormatter, Serializer};

use crate::hooks::{line_ending, split_mark};

/// Always a valid JSON object. A path into it is a list of keys, with array indexes in decimal.
pub struct Document {
    text: String,
}

/// Where a value lies in the text. It may be a member of an object, or an element of an array.
struct Part {
    key: String,
    /// Where its key starts, or its value if it has no key.
    start: usize,
    value: Range<usize>,
    children: Vec<Part>,
}

impl Part {
    fn new(key: String, start: usize, value: &ast::Value<'_>) -> Part {
        let members = value.as_object().into_iter().flat_map(|object| &object.properties);
        let members = members.map(|member| Part::new(member.name.as_str().into(), member.start(), &member.value));
        let elements = value.as_array().into_iter().flat_map(|array| array.elements.iter().enumerate());
        let elements = elements.map(|(index, element)| Part::new(index.to_string(), element.start(), element));
        Part { key, start, value: value.start()..value.end(), children: members.chain(elements).collect() }
    }
}

impl Document {
    pub fn parse(text: &str) -> Result<Document> {
        let is_blank = split_mark(text).1.trim().is_empty();
        let document = Document { text: if is_blank { "{}\n" } else { text }.into() };
        ensure!(document.value()?.is_object(), "it is not a JSON object");
        // These are the objects that get edited, where a key given twice would be ambiguous.
        document.find(&[])?;
        if document.value()?.get("hooks").is_some() {
            document.find(&["hooks"])?;
        }
        Ok(document)
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    pub fn value(&self) -> Result<Value> {
        Ok(serde_json::from_str(split_mark(&self.text).1)?)
    }

    /// jsonc-parser only locates it: the crate's own edits would lay out the user's lines anew.
    fn find(&self, path: &[&str]) -> Result<Part> {
        let (mark, rest) = split_mark(&self.text);
        let unmarked = " ".repeat(mark.len()) + rest;
        let top = parse_to_ast(&unmarked, &Default::default(), &Default::default())?.value.context("it is empty")?;
        let part = path.iter().try_fold(Part::new(String::new(), 0, &top), |part, key| {
            part.children.into_iter().rfind(|child| child.key == *key).with_context(|| format!("`{key}` is missing"))
        })?;
        let mut seen = HashSet::new();
        for Part { key, .. } in &part.children {
            ensure!(seen.insert(key), "the key `{key}` appears twice");
        }
        Ok(part)
    }

    /// The spaces and tabs that open the line on which `position` lies.
    fn margin(&self, position: usize) -> &str {
        let line = &self.text[self.text[..position].rfind('\n').map_or(0, |end| end + 1)..];
        &line[..line.len() - line.trim_start_matches([' ', '\t']).len()]
    }

    /// Adds a last member to the object at `path`, or without a key a last element to the array.
    pub fn append(&mut self, path: &[&str], key: Option<&str>, value: &Value) -> Result<()> {
        let Part { value: container, children, .. } = self.find(path)?;
        let (opener, kind) = if key.is_some() { ('{', "an object") } else { ('[', "an array") };
        ensure!(self.text[container.clone()].starts_with(opener), "`{}` should be {kind}", path.join("."));
        let first = self.find(&[])?.children.into_iter().next();
        let step = first.map(|first| self.margin(first.start)).filter(|step| !step.is_empty()).unwrap_or("  ");
        let mut pretty = Vec::new();
        value.serialize(&mut Serializer::with_formatter(&mut pretty, PrettyFormatter::with_indent(step.as_bytes())))?;
        let label = key.map(|key| format!("{}: ", Value::from(key))).unwrap_or_default();
        let lines = format!("\n{label}{}", String::from_utf8(pretty)?);
        let ending = line_ending(&self.text);
        let indented = |margin: &str| lines.replace('\n', &format!("{ending}{margin}"));
        let (position, addition) = match children.last() {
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
        self.text.replace_range(self.find(path)?.value, &Value::from(value).to_string());
        Ok(())
    }

    /// Removes the value at `path`, and returns whether that left its container empty.
    pub fn remove(&mut self, path: &[&str]) -> Result<bool> {
        let (key, parent) = path.split_last().context("the whole document cannot be removed")?;
        let Part { value: container, children, .. } = self.find(parent)?;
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
