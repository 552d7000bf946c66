//! The JSON Schema of a tool's arguments.

use jsonschema::{Draft, PatternOptions, ValidationError, Validator};
use serde_json::{Map, Value};

/// A validator passes over any keyword that it does not know, so a misspelled one would enforce nothing.
const KEYWORDS: &str = "type enum const anyOf properties required additionalProperties items minimum maximum minLength \
    maxLength minItems maxItems pattern default description title examples format $schema";

#[derive(Debug, Default)]
pub struct Schema {
    pub properties: Map<String, Value>,
    validator: Option<Validator>,
}

fn compile(schema: &Value) -> Result<Validator, String> {
    // This engine never backtracks, so no argument can stall the gate.
    let options = jsonschema::options().with_draft(Draft::Draft202012).with_pattern_options(PatternOptions::regex());
    options.build(schema).map_err(|error| located(&error, &error))
}

fn located(error: &ValidationError<'_>, message: impl std::fmt::Display) -> String {
    match error.instance_path().as_str().strip_prefix('/') {
        Some(path) => format!("`{}`: {message}", path.replace('/', ".")),
        None => message.to_string(),
    }
}

fn check_keywords(schema: &Value) -> Result<(), String> {
    let Some(keywords) = schema.as_object() else { return Ok(()) };
    if let Some(unknown) = keywords.keys().find(|key| !KEYWORDS.split_whitespace().any(|known| known == *key)) {
        return Err(format!("unknown keyword `{unknown}`; the keywords are: {KEYWORDS}"));
    }
    let properties = schema["properties"].as_object().into_iter().flat_map(Map::values);
    let choices = schema["anyOf"].as_array().into_iter().flatten();
    properties.chain(choices).chain([&schema["items"], &schema["additionalProperties"]]).try_for_each(check_keywords)
}

impl Schema {
    pub fn new(schema: &Value) -> Result<Schema, String> {
        check_keywords(schema)?;
        let properties = schema["properties"].as_object().cloned().unwrap_or_default();
        Ok(Schema { properties, validator: Some(compile(schema)?) })
    }

    /// Says what is wrong with `arguments`, without quoting them.
    pub fn check(&self, arguments: &Value) -> Result<(), String> {
        let validator = self.validator.as_ref().ok_or("the tool has no schema")?;
        validator
            .validate(arguments)
            .map_err(|error| format!("the arguments do not fit the tool's schema: {}", located(&error, error.masked())))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_names_the_argument_and_not_its_value() {
        let schema = Schema::new(&json!({"properties": {"a": {"pattern": "^x$"}}, "required": ["a"]})).unwrap();
        assert_eq!(schema.check(&json!({"a": "x"})), Ok(()));
        let refusal = schema.check(&json!({"a": "x\ncanary"})).unwrap_err();
        assert!(refusal.contains("`a`") && !refusal.contains("canary"), "{refusal}");
        assert!(schema.check(&json!({})).unwrap_err().contains("required"));
    }

    #[test]
    fn what_would_not_be_enforced_is_refused() {
        for schema in [json!({"$ref": "#/x"}), json!({"properties": {"a": {"maxLenght": 1}}}), json!({"pattern": "("})]
        {
            assert!(Schema::new(&schema).is_err(), "{schema}");
        }
    }
}
