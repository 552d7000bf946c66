//! Reading JSON that is not trusted, in which any field may be absent or of any type.

use serde_json::Value;

/// A field's text, or nothing.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// A field's items, or none.
pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
