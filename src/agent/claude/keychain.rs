//! Where the host's Claude Code keeps its login: on macOS in the Keychain, and otherwise in a file.

use std::fmt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::host::machine::Machine;

const SECURITY: &str = "/usr/bin/security";
/// It moves the login alone.
const STORAGE: &str = "CLAUDE_SECURESTORAGE_CONFIG_DIR";
/// What follows `Claude Code` in an item's name.
const OF_SUBSCRIPTION: &str = "-credentials";
const OF_CONSOLE: &str = "";

#[derive(Debug, Clone)]
pub struct StoredLogin {
    item: Option<Item>,
    /// On macOS too when the Keychain is locked, as it is over SSH.
    pub file: PathBuf,
}

#[derive(Debug, Clone)]
struct Item {
    name: String,
    account: Option<String>,
}

/// Any CLAUDE_CONFIG_DIR, even the default folder, gets an item of its own, by its exact spelling.
fn item_name(kind: &str, config_dir: Option<&str>) -> String {
    let suffix = config_dir.filter(|folder| !folder.is_empty()).map(|folder| {
        let digest = ring::digest::digest(&ring::digest::SHA256, gix::utils::str::precompose(folder.into()).as_bytes());
        digest.as_ref()[..4].iter().fold("-".to_owned(), |hex, byte| format!("{hex}{byte:02x}"))
    });
    format!("Claude Code{kind}{}", suffix.unwrap_or_default())
}

fn account(user: &str) -> &str {
    let is_plain = user.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    if is_plain { user } else { "claude-code-user" }
}

fn folder_variable(machine: &Machine) -> &'static str {
    if machine.var(STORAGE).is_some() { STORAGE } else { "CLAUDE_CONFIG_DIR" }
}

/// The key of a login to the Console: from the Keychain, or else from the state file.
pub fn console_key(machine: &Machine) -> Option<String> {
    let in_file = || Some(super::users_state(machine)["primaryApiKey"].as_str()?.to_owned());
    Item::of(machine, OF_CONSOLE).and_then(|item| item.read()).map(|key| key.trim().to_owned()).or_else(in_file)
}

impl StoredLogin {
    pub fn of(machine: &Machine) -> StoredLogin {
        let file = machine.folder(folder_variable(machine), super::CONFIG_FOLDER).join(".credentials.json");
        StoredLogin { item: Item::of(machine, OF_SUBSCRIPTION), file }
    }

    /// The login's JSON, as it is now.
    pub fn read(&self) -> Option<String> {
        self.item.as_ref().and_then(Item::read).or_else(|| crate::config::yaml::read_text(&self.file).ok())
    }
}

impl Item {
    fn of(machine: &Machine, kind: &str) -> Option<Item> {
        cfg!(target_os = "macos").then(|| Item {
            name: item_name(kind, machine.env.get(folder_variable(machine)).map(String::as_str)),
            account: machine.var("USER").map(|user| account(user).to_owned()),
        })
    }

    /// Claude Code writes the item with this same program, which the Keychain therefore trusts with it.
    fn read(&self) -> Option<String> {
        let output = Command::new(SECURITY)
            .args(["find-generic-password", "-w", "-s", &self.name])
            .args(self.account.iter().flat_map(|account| ["-a", account]))
            .stdin(Stdio::null())
            .output();
        String::from_utf8(output.ok().filter(|output| output.status.success())?.stdout).ok()
    }
}

impl fmt::Display for StoredLogin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(item) = &self.item {
            write!(f, "the Keychain item `{}` or ", item.name)?;
        }
        self.file.display().fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_console_key_has_an_item_of_its_own() {
        assert_eq!(item_name(OF_CONSOLE, None), "Claude Code");
        assert_eq!(item_name(OF_CONSOLE, Some("/Users/me/.claude")), "Claude Code-0bd83d07");
    }

    #[test]
    fn an_unusual_user_name_gets_the_common_account() {
        assert_eq!([account("a.b-c_1"), account("a@example.com")], ["a.b-c_1", "claude-code-user"]);
    }

    #[test]
    fn item_has_a_plain_name_without_a_config_folder() {
        assert_eq!(item_name(OF_SUBSCRIPTION, None), "Claude Code-credentials");
        assert_eq!(item_name(OF_SUBSCRIPTION, Some("")), "Claude Code-credentials");
    }

    #[test]
    fn default_folder_set_by_hand_gets_a_hash() {
        assert_eq!(item_name(OF_SUBSCRIPTION, Some("/Users/me/.claude")), "Claude Code-credentials-0bd83d07");
    }

    #[test]
    fn accents_are_composed_before_hashing() {
        for folder in ["/Users/me/caf\u{e9}", "/Users/me/cafe\u{301}"] {
            assert_eq!(item_name(OF_SUBSCRIPTION, Some(folder)), "Claude Code-credentials-12e72a48");
        }
    }
}
