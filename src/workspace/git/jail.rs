//! What git needs inside the jail: the user's settings without their secrets, and which files to pass over.

use std::path::{Path, PathBuf};

use gix::bstr::ByteSlice;

use super::config::{self, Config, Setting, Settings};
use super::filters::Filters;
use crate::host::machine::Machine;
use crate::host::name::Name;
use crate::host::paths::resolve;
use crate::host::text::inert_line;
use crate::host::tree::HOST;
use crate::store::Facts;
use crate::workspace::ignores::pattern_for;
use crate::workspace::scope::{Scope, glob_matches};
use crate::workspace::secrets::{has_token, kind_of};

/// The keys that say who commits, and how files are checked out, merged and fetched. None names a program.
const CARRIED: &str = "user.name user.email author.* committer.* init.defaultbranch i18n.* \
    core.autocrlf core.eol core.safecrlf core.checkroundtripencoding core.whitespace core.quotepath core.commentchar \
    apply.* pull.rebase pull.ff rebase.autostash rebase.autosquash merge.conflictstyle merge.ff merge.renormalize \
    submodule.recurse fetch.prune protocol.allow protocol.version http.version http.postbuffer url.* \
    lfs.url lfs.pushurl lfs.fetchinclude lfs.fetchexclude lfs.skipdownloaderrors lfs.locksverify";

/// What the jail may reach, which decides what a rewritten address means to it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Network {
    None,
    Web,
    Ssh,
}

/// Git's files for the jail, by path, and what to tell the user.
#[derive(Default)]
pub struct JailSettings {
    pub files: Vec<(PathBuf, String)>,
    pub notes: Vec<String>,
}

impl JailSettings {
    /// `gitconfig` is the jail's global config file, and the files that it names go in `folder`.
    pub fn of(machine: &Machine, record: &Facts, network: Network, gitconfig: PathBuf, folder: &Path) -> JailSettings {
        let workspace = &record.workspace;
        let (all, mut jail) = (Settings::of(machine, workspace, record.branch.as_deref()), JailSettings::default());
        let outside = Config([&all.global.0[..], &all.included.0].concat());
        let mut settings = Vec::new();
        for setting in outside.without_credentials().0.into_iter().filter(is_carried) {
            match objection(&setting, network) {
                Some(why) => jail.notes.extend((network != Network::None).then_some(why)),
                None => settings.push(setting),
            }
        }
        if let Some(key) = public_signing_key(&all.global, machine) {
            settings
                .extend([Setting::new("gpg.format", "ssh"), Setting::new("user.signingkey", format!("key::{key}"))]);
        }
        let attributes = own_file(machine, workspace, &all.global, ATTRIBUTES);
        let filters = Filters { outside: &outside, own: &all.own };
        settings.extend(filters.settings());
        jail.notes.extend(filters.notes(workspace, &attributes));
        for (file, text) in [(IGNORE, own_file(machine, workspace, &all.global, IGNORE)), (ATTRIBUTES, attributes)] {
            let path = folder.join(format!("git-{}", file.name));
            if !text.is_empty() {
                settings.push(Setting::new(file.key, path.as_os_str().as_encoded_bytes()));
                jail.files.push((path, text));
            }
        }
        // brig can bring the user's refs into a repository of this format only.
        settings.extend([Setting::new("init.defaultrefformat", "files"), Setting::new("push.default", "current")]);
        jail.files.push((gitconfig, Config(settings).to_bytes().to_str_lossy().into_owned()));
        jail
    }
}

fn is_carried(setting: &Setting) -> bool {
    CARRIED.split_whitespace().any(|pattern| glob_matches(pattern.as_bytes(), setting.key.as_bytes(), false))
}

/// Why a setting that has lost its logins must stay outside all the same.
fn objection(setting: &Setting, network: Network) -> Option<String> {
    let (key, value) = (&setting.key, setting.value.to_str_lossy());
    let address = setting.subsection.as_ref().map(|address| address.to_str_lossy()).unwrap_or_default();
    let is_ssh = address.starts_with("ssh://") || (address.contains(':') && !address.contains("://"));
    if [&address, &value].iter().any(|text| text.contains("://") && has_token(text)) {
        Some(format!("git's {key} stays outside the jail, because its address may hold a token"))
    } else if key.starts_with("url.") && is_ssh && value.starts_with("http") && network != Network::Ssh {
        let address = inert_line(&value);
        Some(format!("git in the jail fetches {address} as it is written, because it may reach no host's port 22"))
    } else {
        None
    }
}

/// With this, `git commit -S` works once the jail is given the SSH agent's socket.
fn public_signing_key(user: &Config, machine: &Machine) -> Option<String> {
    user.get("gpg.format").filter(|format| format.value == "ssh")?;
    let setting = user.get("user.signingkey")?;
    let path = setting.path_from(&machine.home, &machine.home);
    let public = if path.extension().is_some_and(|end| end == "pub") { path } else { path.with_added_extension("pub") };
    let key = read_own(&public).unwrap_or_else(|| setting.value.to_string());
    let key = key.trim_start_matches("key::").lines().next()?;
    ["ssh-", "ecdsa-", "sk-"].iter().any(|kind| key.starts_with(kind)).then(|| key.to_owned())
}

fn read_own(path: &Path) -> Option<String> {
    let bytes = HOST.read(&path.canonicalize().ok()?, config::MAX_BYTES).ok()?;
    Some(String::from_utf8_lossy(&bytes).into_owned())
}

/// A file of the user's that a setting names, or that has this name among git's config files.
pub struct OwnFile {
    key: &'static str,
    name: &'static str,
}

const IGNORE: OwnFile = OwnFile { key: "core.excludesfile", name: "ignore" };
pub const ATTRIBUTES: OwnFile = OwnFile { key: "core.attributesfile", name: "attributes" };

pub fn own_file(machine: &Machine, workspace: &Path, global: &Config, file: OwnFile) -> String {
    let file = match global.get(file.key) {
        Some(setting) => setting.path_from(&machine.home, &machine.home),
        None => machine.folder("XDG_CONFIG_HOME", ".config").join("git").join(file.name),
    };
    // In the workspace, it might have been swapped for a link to a secret.
    let is_own = file.exists() && !resolve(&file).link_paths().any(|link| link.starts_with(workspace));
    is_own.then(|| read_own(&file)).flatten().map(|text| text + "\n").unwrap_or_default()
}

/// The user's own ignore patterns.
pub fn ignore_patterns(machine: &Machine, workspace: &Path) -> String {
    own_file(machine, workspace, &Settings::of(machine, workspace, None).global, IGNORE)
}

/// The jail's ignore patterns: the user's, and one for each stand-in, so that `git add -A` passes over it.
pub fn excludes<'a>(scope: &Scope, stand_ins: impl Iterator<Item = &'a Name>) -> Vec<u8> {
    let mut patterns = scope.ignore_patterns.clone().into_bytes();
    for path in stand_ins {
        // By its name alone if that tells, so that it is still passed over once its folder has been renamed.
        let name = path.file_name().map(Path::new).filter(|name| kind_of(name).is_some());
        let name = pattern_for(name.unwrap_or(scope.relative(path)));
        patterns.extend([b"**/", &name[..], b"\n"].concat());
    }
    patterns
}
