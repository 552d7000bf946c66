//! The logins in a repository's settings. The jail has each value without its login, so landing and undo put it back.

use std::path::Path;

use anyhow::Result;

use super::config::{self, Config, Setting};
use super::kept;
use super::quarantine::Quarantine;
use super::snapshot::{Edit, HashKind, Item};
use crate::host::name::Name;
use crate::host::paths::key;

/// The values with a login that this session's edits have touched in one file, the latest last.
pub struct Logins(Config);

fn is_of(setting: &Setting, item: &Item, in_any_subsection: bool) -> bool {
    let Item::Setting { section, subsection, name, .. } = item else { return false };
    setting.key == format!("{section}.{name}")
        && (in_any_subsection || setting.subsection.as_ref().map(|it| &it[..]) == subsection.as_ref().map(Name::bytes))
}

impl Logins {
    /// `content` is what the config `file` holds before `edits`. What they touch is kept with undo's originals.
    pub fn keep(
        (quarantine, hash): (&Quarantine<'_>, HashKind),
        record: &Path,
        (file, content): (&Name, &[u8]),
        edits: &[(&Item, &Edit)],
    ) -> Result<Logins> {
        let store = kept::store(quarantine.scope, record, quarantine.repository);
        let name = Path::new("logins").join(key(file));
        let stored = crate::host::files::read_regular(&store.folder.join(&name), config::MAX_BYTES);
        let stored = stored.ok().and_then(|bytes| Config::parse(&bytes)).unwrap_or_default();
        let mut logins = stored.clone();
        for setting in Config::parse(content).unwrap_or_default().0 {
            if setting.without_logins() != setting && edits.iter().any(|(item, _)| is_of(&setting, item, false)) {
                logins.0.retain(|earlier| *earlier != setting);
                logins.0.push(setting);
            }
        }
        if logins != stored {
            store.tree(hash)?.write(&name, &logins.to_bytes())?;
        }
        Ok(Logins(logins))
    }

    /// `value` with the login that it had in `item`, or else under another name, as before a remote was renamed.
    pub fn restore(&self, item: &Item, value: &Name) -> Name {
        let same = || self.0.0.iter().rev().filter(|setting| setting.without_logins().value == value.bytes());
        let found = [false, true].iter().find_map(|anywhere| same().find(|setting| is_of(setting, item, *anywhere)));
        found.map_or_else(|| value.clone(), |setting| Name::from_bytes(setting.value.clone()))
    }
}
