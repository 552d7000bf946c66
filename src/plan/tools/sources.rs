//! Finding and reading the files that hold a tool's settings.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use super::formats::Format;
use super::places::{self, Values};
use super::table::{Tool, Use};
use crate::host::machine::Machine;
use crate::host::paths::real;
use crate::host::text::{shell_word, shown};
use crate::host::tree::HOST;
use crate::plan::Draft;

const SIZE_LIMIT: u64 = 16 << 20;

pub struct Source {
    pub on_host: PathBuf,
    pub in_jail: PathBuf,
    pub format: Format,
    /// Only the user's own settings can move a folder, name a file, refer to a variable or have a login brokered.
    /// A file above the project may have come with a repository, and an installation's with a package.
    pub is_users: bool,
}

pub fn find(draft: &Draft, machine: &Machine, tool: &Tool) -> Vec<Source> {
    let mut found = Vec::new();
    for folder in tool.folders {
        let Some(top) = places::find(machine, &Values::new(), folder.at) else { continue };
        for &(part, how) in folder.parts {
            let Use::Settings(format) = how else { continue };
            for on_host in places::expand(&top, part) {
                if let Some(in_jail) = draft.place_in_jail(folder, &top, &on_host) {
                    found.push(Source { on_host, in_jail, format, is_users: !part.contains("*/") });
                }
            }
        }
    }
    if draft.has_users_home() && !draft.is_fresh {
        for folder in draft.record.facts.workspace.ancestors().skip(1) {
            for (path, format) in tool.above.iter().map(|(name, format)| (folder.join(name), *format)) {
                if found.iter().all(|known| known.on_host != path) {
                    found.push(Source { on_host: path.clone(), in_jail: path, format, is_users: false });
                }
            }
        }
    }
    found.retain(|source| source.on_host.is_file() && !draft.leaves_alone(&real(&source.on_host)));
    found
}

/// A setting can name a folder to lend or the host for a token, so none is taken from an agent.
pub fn read(draft: &Draft, path: &Path) -> Result<String> {
    let (trust, real) = (draft.trust(), real(path));
    let folder = trust.agents_folder(&real).map(shown).unwrap_or_default();
    let remedy = format!("If it is yours: brig clean --forget {}", shell_word(&folder));
    ensure!(trust.may_run(path), "an agent could have written it. {remedy}");
    // Maven's files are often in Latin-1, though seldom in more than a comment.
    Ok(String::from_utf8_lossy(&HOST.read(&real, SIZE_LIMIT)?).trim_start_matches('\u{feff}').to_owned())
}
