//! The part of JSON Schema that describes a tool's arguments. A keyword that would not be enforced is
//! refused. A full validator's Unicode tables would slow every start of brig.

use indexmap::IndexMap;
use regex_lite::Regex;
use serde::Deserialize;
use serde_json::Value;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub struct Schema {
    #[serde(rename = "type")]
    types: Option<Types>,
    #[serde(rename = "enum")]
    choices: Option<Vec<Value>>,
    #[serde(rename = "const")]
    constant: Option<Value>,
    any_of: Option<Vec<Schema>>,
    pub properties: IndexMap<String, Schema>,
    required: Vec<String>,
    additional_properties: Option<bool>,
    items: Option<Box<Schema>>,
    minimum: Option<f64>,
    maximum: Option<f64>,
    #[serde(alias = "minItems")]
    min_length: Option<usize>,
    #[serde(alias = "maxItems")]
    max_length: Option<usize>,
    pattern: Option<Pattern>,
    pub default: Option<Value>,
    #[serde(rename = "description")]
    _description: Value,
    #[serde(rename = "title")]
    _title: Value,
    #[serde(rename = "examples")]
    _examples: Value,
    #[serde(rename = "format")]
    _format: Value,
    #[serde(rename = "$schema")]
    _dialect: Value,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected string, integer, number, boolean, array, object or null, or a list of those")]
enum Types {
    One(Type),
    Several(Vec<Type>),
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Type {
    String,
    Integer,
    Number,
    Boolean,
    Array,
    Object,
    Null,
}

#[derive(Debug, Deserialize)]
#[serde(try_from = "String")]
struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = regex_lite::Error;

    fn try_from(text: String) -> Result<Pattern, regex_lite::Error> {
        Regex::new(&text).map(Pattern)
    }
}

impl Type {
    fn fits(self, value: &Value) -> bool {
        match self {
            Type::String => value.is_string(),
            Type::Integer => value.is_i64() || value.is_u64(),
            Type::Number => value.is_number(),
            Type::Boolean => value.is_boolean(),
            Type::Array => value.is_array(),
            Type::Object => value.is_object(),
            Type::Null => value.is_null(),
        }
    }
}

impl Schema {
    /// What is wrong with `value`, which is called `name`.
    pub fn check(&self, name: &str, value: &Value) -> Result<(), String> {
        let has_type = |types: &Types| match types {
            Types::One(only) => only.fits(value),
            Types::Several(types) => types.iter().any(|one| one.fits(value)),
        };
        let length = value.as_str().map(|text| text.chars().count()).or(value.as_array().map(Vec::len));
        let is_known = |key: &String| self.additional_properties != Some(false) || self.properties.contains_key(key);
        let keywords = [
            ("type", self.types.as_ref().is_none_or(has_type)),
            ("enum", self.choices.as_ref().is_none_or(|choices| choices.contains(value))),
            ("const", self.constant.as_ref().is_none_or(|constant| constant == value)),
            (
                "anyOf",
                self.any_of
                    .as_ref()
                    .is_none_or(|schemas| schemas.iter().any(|schema| schema.check(name, value).is_ok())),
            ),
            ("minimum", self.minimum.zip(value.as_f64()).is_none_or(|(least, number)| number >= least)),
            ("maximum", self.maximum.zip(value.as_f64()).is_none_or(|(most, number)| number <= most)),
            ("least length", self.min_length.zip(length).is_none_or(|(least, length)| length >= least)),
            ("greatest length", self.max_length.zip(length).is_none_or(|(most, length)| length <= most)),
            (
                "pattern",
                self.pattern.as_ref().zip(value.as_str()).is_none_or(|(pattern, text)| pattern.0.is_match(text)),
            ),
            ("list of properties", value.as_object().is_none_or(|given| given.keys().all(is_known))),
        ];
        if let Some((keyword, _)) = keywords.iter().find(|(_, holds)| !holds) {
            return Err(format!("`{name}` does not fit the {keyword} in the tool's schema"));
        }
        if let Some(missing) = self.required.iter().find(|key| value.is_object() && value.get(key).is_none()) {
            return Err(format!("`{missing}` is missing"));
        }
        self.properties
            .iter()
            .try_for_each(|(key, schema)| value.get(key).map_or(Ok(()), |value| schema.check(key, value)))?;
        let items = self.items.as_ref().zip(value.as_array());
        items.map_or(Ok(()), |(schema, items)| items.iter().try_for_each(|item| schema.check(name, item)))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_agrees_with_a_full_validator() {
        let schemas = json!([
            {"type": ["integer", "null"], "minimum": 1, "maximum": 3}, {"enum": ["a", 1]}, {"const": true}, {"type": "number"},
            {"minLength": 1, "maxLength": 2, "pattern": "^[aé]", "type": "string"}, {"anyOf": [{"type": "boolean"}, {"type": "array"}]},
            {"type": "array", "items": {"type": "string"}, "maxItems": 1},
            {"properties": {"a": {"type": "string"}}, "required": ["a"], "additionalProperties": false},
        ]);
        let values = json!([null, true, 0, 1, 4, 1.5, "", "a", "éé", "b", "aaa", [], ["a"], [1], ["a", "b"], {}, {"a": "x"}, {"a": 1}, {"a": "x", "b": 1}]);
        for schema in schemas.as_array().unwrap() {
            let ours = Schema::deserialize(schema).unwrap();
            for value in values.as_array().unwrap() {
                assert_eq!(ours.check("x", value).is_ok(), jsonschema::is_valid(schema, value), "{schema} {value}");
            }
        }
        assert!(Schema::deserialize(json!({"$ref": "#/x"})).is_err());
    }
}
