//! Telling a secret by its name. docs/review.md publishes these kinds.

use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use super::words::regex;
use crate::workspace::merge::is_text;
use crate::workspace::scope::glob_matches;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Secret {
    /// Variables, of which any may be secret.
    Environment,
    /// Settings, of which those that may be a credential are secret.
    Settings,
    /// Secret unless it proves to be a certificate or a public key.
    Key,
    Whole,
    /// Variables, among a shell's commands.
    Script,
}

impl Secret {
    pub fn has_stand_in(self) -> bool {
        matches!(self, Secret::Environment | Secret::Settings | Secret::Script)
    }
}

const ENVIRONMENT: &str = ".env .env.* .env-* .env_* *.env .dev.vars .dev.vars.* .flaskenv .secrets \
    env.local env.dev env.prod env.production env.staging .envs/* .production/.* .staging/.*";
const SCRIPT: &str = ".envrc .envrc.*";
const SETTINGS: &str = ".npmrc .yarnrc .yarnrc.yml bunfig.toml .pypirc pip.conf pip.ini uv.toml .condarc gradle.properties \
    local.properties .gitconfig *.gitconfig .gemrc .bundle/config .cargo/config.toml mise.local.toml .mise.local.toml \
    nuget.config .m2/settings.xml .mvn/settings.xml .sentryclirc";
const KEY: &str = "*.pem *.key";
const WHOLE: &str = ".netrc _netrc .git-credentials .pgpass .my.cnf .htpasswd .vault-token .vault_pass* .dockercfg \
    auth.json auth.toml credentials credentials.json credentials.toml .credentials.json client_secret*.json kubeconfig \
    local.settings.json \
    secrets.yml secrets.yaml secrets.json secrets.toml .docker/config.json .kube/config .aws/* .ssh/id_* \
    .mcp.json .claude/settings.local.json .cursor/mcp.json .vscode/mcp.json .gemini/settings.json .codex/config.toml \
    opencode.json opencode.jsonc .aider.conf.yml \
    id_rsa* id_dsa* id_ecdsa* id_ed25519* *.p12 *.pfx *.p8 *.jks *.keystore *.ppk *.kdbx \
    *.tfstate *.tfstate.* *.tfvars *.tfvars.json";
/// A name that ends so is meant to be read.
const TEMPLATES: [&str; 7] = [".example", ".sample", ".template", ".dist", ".pub", ".schema", ".d.ts"];
const BACKUPS: [&str; 9] = ["~", ".bak", ".backup", ".orig", ".old", ".save", ".tmp", "___jb_tmp___", "___jb_old___"];

/// Whether `path` belongs to an installed package, whose files anyone can download.
pub fn is_in_package(path: &Path) -> bool {
    path.iter().any(|part| part == "node_modules" || part == "site-packages")
}

/// Whether a file's name says that it is meant to be read. A secret file often starts as a copy of one.
pub fn is_template(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    TEMPLATES.iter().any(|mark| name.ends_with(mark) || name.contains(&format!("{mark}.")))
}

/// A name without what a file manager or a browser adds to a duplicate's, as in `.env copy 2` and `auth (1).json`.
fn without_copy_mark(name: String) -> String {
    let mark = name.contains([' ', '(']).then(|| regex!(r"( - copy| copy| ?\([^)]*\)| [0-9]+)+(\.|~|$)")).flatten();
    mark.map(|mark| mark.replace_all(&name, "$2").into_owned()).unwrap_or(name)
}

/// The name of the file that this is an editor's swap file or backup of.
fn original(name: &str) -> Option<&str> {
    let swapped =
        name.rsplit_once('.').filter(|(_, end)| end.len() == 3 && end.starts_with("sw") || *end == "kate-swp");
    let undone = name.strip_suffix(".un~");
    (swapped.map(|(stem, _)| stem).or(undone))
        .or_else(|| name.strip_prefix('#')?.strip_suffix('#'))
        .or_else(|| BACKUPS.iter().find_map(|end| name.strip_suffix(end)))
}

/// The source of `__pycache__/NAME.cpython-311.pyc`, which has all its constants.
fn python_source(path: &Path) -> Option<PathBuf> {
    let (stem, _) = path.file_name()?.to_str()?.strip_suffix(".pyc")?.split_once('.')?;
    path.parent().filter(|cache| cache.ends_with("__pycache__")).map(|cache| cache.with_file_name(format!("{stem}.py")))
}

/// The files of which the one at `path` may be an editor's swap file or backup, or Python's bytecode.
pub fn originals(path: &Path) -> impl Iterator<Item = PathBuf> {
    let stem = path.file_name().and_then(|name| original(name.to_str()?));
    let names = stem.into_iter().chain(stem.and_then(|stem| stem.strip_prefix('.')));
    names
        .filter(|name| !matches!(*name, "" | "." | ".."))
        .map(|name| path.with_file_name(name))
        .chain(python_source(path))
}

fn kind_by_name(folder: &str, name: &str) -> Option<Secret> {
    if TEMPLATES.iter().any(|end| name.ends_with(end)) {
        return None;
    }
    let fits = |pattern: &str, text: &str| match pattern.contains('*') {
        true => glob_matches(pattern.as_bytes(), text.as_bytes(), false),
        false => pattern == text,
    };
    let is_named = |pattern: &str| match pattern.split_once('/') {
        Some((above, pattern)) => above == folder && fits(pattern, name),
        None => fits(pattern, name),
    };
    static PATTERNS: std::sync::LazyLock<Vec<(Secret, &str)>> = std::sync::LazyLock::new(|| {
        let lists = [
            (Secret::Whole, WHOLE),
            (Secret::Key, KEY),
            (Secret::Settings, SETTINGS),
            (Secret::Script, SCRIPT),
            (Secret::Environment, ENVIRONMENT),
        ];
        lists.into_iter().flat_map(|(kind, list)| list.split(' ').map(move |pattern| (kind, pattern))).collect()
    });
    // Most names differ from a pattern in the letter that it ends or starts with.
    let may_fit = |pattern: &str| pattern.ends_with('*') || pattern.as_bytes().last() == name.as_bytes().last();
    PATTERNS.iter().find(|(_, pattern)| may_fit(pattern) && is_named(pattern)).map(|(kind, _)| *kind)
}

/// The kind of secret that a file at `path`, from the top of the workspace, may hold.
pub fn kind_of(path: &Path) -> Option<Secret> {
    let lowered = |path: &Path| path.file_name().unwrap_or_default().to_string_lossy().to_lowercase();
    let (folder, name) = (lowered(path.parent()?), without_copy_mark(lowered(path)));
    let of_original = original(&name).and_then(|stem| {
        // Vim puts a dot before the name, unless it has one.
        kind_by_name(&folder, stem).or_else(|| kind_by_name(&folder, stem.strip_prefix('.')?))
    });
    let kind = of_original.map(|_| Secret::Whole).or_else(|| kind_by_name(&folder, &name));
    kind.filter(|_| !is_in_package(path))
}

/// Whether a private key's PEM header is followed by a key, however that is indented, quoted or escaped.
fn embeds_private_key(content: &[u8]) -> bool {
    memchr::memmem::find_iter(content, "-----BEGIN ").any(|at| {
        let key = regex!(
            r"^-----BEGIN [A-Z0-9 ]*PRIVATE KEY( BLOCK)?-----(?:\\+[rn]|(?:Proc-Type|DEK-Info|Version|Comment): [^\n\\]*|[^\w-])*([A-Za-z0-9+/]{32,})"
        );
        let text = content[at..content.len().min(at + 512)].to_str_lossy();
        let body = key.and_then(|key| key.captures(&text)?.get(2)).map_or("", |body| body.as_str());
        body.contains(char::is_lowercase) && body.contains(char::is_uppercase)
    })
}

/// Whether a file of any name holds a private key: in PEM, in PuTTY's, age's or git-crypt's format, or in JSON.
pub fn holds_private_key(content: &[u8]) -> bool {
    let start = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content).trim_ascii_start();
    let is_wrapper = start.starts_with(b"-----BEGIN ") || start.starts_with(b"Bag Attributes");
    let is_json_key = start.starts_with(b"{") && content.len() < 16 << 10 && content.contains_str("\"private_key\"");
    ((is_wrapper || is_json_key) && content.contains_str("PRIVATE KEY"))
        || (embeds_private_key(content) && is_text(content))
        || start.starts_with(b"PuTTY-User-Key-File")
        || start.starts_with(b"\0GITCRYPTKEY")
        || (content.len() < 1024 && content.lines().any(|line| line.starts_with(b"AGE-SECRET-KEY-")))
}

pub fn is_public_half(content: &[u8]) -> bool {
    content.contains_str("-----BEGIN ") && !["PRIVATE KEY", "Static key"].iter().any(|mark| content.contains_str(mark))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_told_by_kind() {
        let kinds = [
            (Some(Secret::Environment), ".env a/.ENV.local prod.env .dev.vars env.local .envs/.production/.django"),
            (Some(Secret::Script), ".envrc .envrc.local"),
            (Some(Secret::Settings), ".npmrc a/.bundle/config"),
            (Some(Secret::Key), "server.pem config/master.key"),
            (Some(Secret::Whole), ".netrc id_ed25519 a/terraform.tfstate.backup .claude/settings.local.json"),
            (Some(Secret::Whole), ".env.swp .env~ #.env# .prod.env.swo .env.local.bak .npmrc.orig .env___jb_tmp___"),
            (None, ".env.example id_rsa.pub env.rs settings.local.json config a.swift a.bak node_modules/a/.env"),
        ];
        for (kind, names) in kinds {
            names.split(' ').for_each(|name| assert_eq!(kind_of(Path::new(name)), kind, "{name}"));
        }
    }

    #[test]
    fn a_duplicate_is_of_its_originals_kind() {
        for name in [".env copy", ".env copy 2", ".env (1)", ".env(1)", ".env - Copy (2)", ".env copy.local", ".env 2"]
        {
            assert_eq!(kind_of(Path::new(name)), Some(Secret::Environment), "{name}");
        }
        assert_eq!(kind_of(Path::new("credentials (1).json")), Some(Secret::Whole));
        for name in ["notes copy.txt", ".env copy.example", "credentials and roles.md"] {
            assert_eq!(kind_of(Path::new(name)), None, "{name}");
        }
    }

    #[test]
    fn a_key_is_found_anywhere_and_a_mention_is_not() {
        let holds = |text: &str| {
            let text =
                text.replace('<', "-----BEGIN RSA PRIVATE KEY-----").replace('>', "-----END RSA PRIVATE KEY-----");
            holds_private_key(text.replace('%', &"MadeUp01".repeat(8)).as_bytes())
        };
        let keys = [
            "# deploy\n<\n%\n>\n",
            "\u{feff}<\r\n%\r\n>",
            "tls:\n  key: |\n    <\n    %\n    >\n",
            "key = \"<\\n\" +\n  \"%\\n\"",
            "a\n<\nProc-Type: 4,ENCRYPTED\nDEK-Info: AES-128-CBC,00\n\n%\n>",
        ];
        keys.iter().for_each(|text| assert!(holds(text), "{text}"));
        let mentions =
            ["if text.startswith('<'):\n    digest = '%'", "Paste:\n<\n...\n>\n%", "pem = f'<\\n{body}\\n>'"];
        mentions.iter().for_each(|text| assert!(!holds(text), "{text}"));
    }
}
