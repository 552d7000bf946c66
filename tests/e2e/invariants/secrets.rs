//! Files that hold secrets, and their stand-ins.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use brig::readers::words::{PLACEHOLDER, without_secrets};
use brig::readers::{Secret, Shown, Telling, holds_private_key, kind_of, restore, shown};

/// An ordinary word, so that only its place gives it away.
const CANARY: &str = "marzipan";

fn has(bytes: &[u8], word: &str) -> bool {
    bytes.windows(word.len()).any(|part| part == word.as_bytes())
}

/// Whatever lines surround a password, the jail does not get it. An unedited stand-in gives the file back.
fn hides(kind: Secret, data: &[u8]) {
    if has(data, CANARY) || has(data, "brig") {
        return;
    }
    let planted = format!("\n\nDB_PASSWORD={CANARY}\n");
    let middle = data.iter().position(|byte| *byte == b'%').unwrap_or(data.len());
    let real = [&data[..middle], planted.as_bytes(), &data[middle..]].concat();
    let mut telling = Telling::default();
    telling.learn(kind, &real);
    telling.prepare(&mut Default::default());
    assert!(telling.is_copy(&real));
    match shown(kind, Some(&real)) {
        Shown::Whole => panic!("it is shown whole"),
        Shown::Nothing => assert!(real.contains(&0)),
        Shown::StandIn(stand_in) => {
            let text = stand_in.escape_ascii();
            assert!(!has(&stand_in, CANARY) && stand_in.len() < 100 + 16 * real.len(), "{text}");
            let restored = restore(kind, &real, &stand_in).map(|bytes| bytes.escape_ascii().to_string());
            assert_eq!(restored, Some(real.escape_ascii().to_string()), "{text}");
            // The agent's edit lands with no placeholder, or not at all.
            let edited = [&stand_in[..stand_in.len() * middle / real.len()], data].concat();
            assert!(restore(kind, &real, &edited).is_none_or(|restored| !has(&restored, PLACEHOLDER)));
        }
    }
}

pub fn environment_file(data: &[u8]) {
    hides(Secret::Environment, data);
}

pub fn envrc(data: &[u8]) {
    hides(Secret::Script, data);
}

pub fn settings_file(data: &[u8]) {
    hides(Secret::Settings, data);
}

/// Any text, as a folder's name, as the start of a file with a key in it, and as a tool's setting before a login.
pub fn secret_text(data: &[u8]) {
    let (path, text) = (std::path::Path::new(OsStr::from_bytes(data)), String::from_utf8_lossy(data));
    let is_package = text.contains("node_modules") || text.contains("site-packages");
    assert!(!is_package || kind_of(&path.join("node_modules/.env")).is_none());
    assert!(is_package || kind_of(&path.join(".env")).is_some());
    let _ = (kind_of(path), holds_private_key(data));

    let key = format!("-----BEGIN {0}-----\n{1}\n-----END {0}-----\n", "PRIVATE KEY", "MadeUp01".repeat(8));
    assert!(data.contains(&0) || holds_private_key(&[data, key.as_bytes()].concat()));

    let cleaned = without_secrets("options", &format!("{text} https://me:{CANARY}@example.com/"), &mut |_, _| None);
    assert!(text.contains(CANARY) || !cleaned.text.contains(CANARY), "{}", cleaned.text);
}
