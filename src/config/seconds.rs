//! A length of time, as people write one.

use std::borrow::Cow;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// At least one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Seconds(pub u32);

impl Seconds {
    pub fn duration(self) -> Duration {
        Duration::from_secs(self.0.into())
    }
}

impl TryFrom<Value> for Seconds {
    type Error = String;

    fn try_from(value: Value) -> Result<Seconds, String> {
        let text = value.as_str().map_or_else(|| value.to_string(), |text| text.trim().to_lowercase());
        let with_units = || text.parse::<jiff::SignedDuration>().map(|duration| duration.as_secs_f64());
        match text.parse::<f64>().or_else(|_| with_units()) {
            Ok(seconds) if (1.0..=f64::from(u32::MAX)).contains(&seconds) => Ok(Seconds(seconds.ceil() as u32)),
            _ => Err(format!("`{text}` is not a time of one second or more; write it like 90, 10m or 1h30m")),
        }
    }
}

impl JsonSchema for Seconds {
    fn schema_name() -> Cow<'static, str> {
        "Seconds".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number"], "description": "Seconds, or a time such as 10m or 1h30m."})
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_time_is_read_with_or_without_units() {
        let read = |value: Value| Seconds::try_from(value).ok().map(|seconds| seconds.0);
        for (written, seconds) in
            [("20", 20), ("90s", 90), ("10m", 600), ("10 min", 600), ("1h30m", 5400), ("1.5H", 5400)]
        {
            assert_eq!(read(json!(written)), Some(seconds), "{written}");
        }
        assert_eq!([json!(0), json!("-5m"), json!("soon"), json!("nan"), json!([1])].map(read), [None; 5]);
    }
}
