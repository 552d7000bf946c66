//! The agent's text, in a transcript and in a patch.

use serde_json::{Value, json};

/// Text reads back exactly, as a key and as a value at any depth.
pub fn yaml(data: &[u8]) {
    let text = String::from_utf8_lossy(data).into_owned();
    let value = json!({&text: [&text, {&text: &text, "next": [[&text], [], {}]}], "last of all": &text});
    for (written, expected) in [
        (brig::host::yaml_out::document(&value), value.clone()),
        (brig::host::yaml_out::item(&value, 2), json!([value])),
    ] {
        assert!(!written.contains(|c: char| c.is_control() && c != '\n' && c != '\t'));
        assert_eq!(serde_yaml::from_str::<Value>(&written).ok(), Some(expected), "{written}");
    }
}

/// Each file that a Codex patch is taken to leave is named on a heading line of its own.
pub fn patch(data: &[u8]) {
    let patch = String::from_utf8_lossy(data);
    for path in brig::hooks::handler::patched_paths(&patch) {
        assert!(patch.lines().any(|line| line.starts_with("*** ") && line.trim_end().ends_with(path)), "{path:?}");
    }
}
