//! What the jail may do with each real path, and the Landlock rules that say the same.
//!
//! A Landlock rule holds for all that is below its folder. So a folder with a denial below it gets no rule, and each
//! of its other entries gets one. That leaves no right to make or remove entries there, which [`super::entries`] makes up for.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType};

use super::procfs::PROC;
use crate::error::{During, Result, Step};
use crate::linux::landlock::{Rights, Rules};
use crate::linux::{guards, mount, tree};
use crate::switches::checkpoint;
use crate::{Access, Denies, Policy};

/// Runtimes read these to size their heaps and thread pools.
const KERNEL_FOLDERS: [&str; 2] = [PROC, "/sys/fs/cgroup"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Nothing,
    Read,
    Write,
}

/// Which calls on files the supervisor must see, since Landlock alone would refuse some that the policy allows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mediation {
    #[default]
    SharedMemory,
    Writes,
    Everything,
}

#[derive(Default)]
pub struct Reach {
    grants: BTreeMap<PathBuf, Level>,
    /// The most that each guard leaves.
    guards: BTreeMap<PathBuf, Level>,
    /// The guards' paths in lower case, since a filesystem may ignore case.
    folded: BTreeMap<OsString, Level>,
    sockets: BTreeSet<PathBuf>,
    /// Where the jail's POSIX semaphores and shared memory lie, in place of /dev/shm.
    pub temp: Option<PathBuf>,
    pub stand_ins: BTreeMap<PathBuf, String>,
    pub hides_command_lines: bool,
    pub mediation: Mediation,
}

impl Reach {
    pub fn of(policy: &Policy) -> Result<Reach> {
        checkpoint(Step::Guard)?;
        let mut reach = Reach { temp: policy.env.get("TMPDIR").map(Into::into), ..Reach::default() };
        reach.hides_command_lines = policy.shared.hides_command_lines;
        reach.stand_ins.extend(policy.shared.stand_ins.iter().map(|file| (file.path.clone(), file.content.clone())));
        for grant in &policy.grants {
            let level = match grant.access {
                Access::Write => Level::Write,
                Access::Read | Access::System => Level::Read,
                Access::Empty => Level::Nothing,
                Access::Socket => {
                    reach.sockets.insert(grant.path.clone());
                    continue;
                }
                _ => continue,
            };
            reach.grants.insert(grant.path.clone(), level);
        }
        for file in policy.files.iter().filter(|file| !policy.shows_host_at(&file.path)) {
            reach.grants.insert(file.path.clone(), Level::Read);
        }
        for guard in &policy.guards {
            match mount::locate(CWD, &guard.path).and_then(mount::inspect) {
                Ok(facts) => guards::refuse_other_links(policy, guard, &facts).at(Step::Guard, &guard.path)?,
                // A path that must not be made has a placeholder.
                Err(_) if guard.denies == Denies::Writing => continue,
                Err(_) => {}
            }
            reach.guard(&guard.path, if guard.denies == Denies::Reading { Level::Nothing } else { Level::Read });
        }
        Ok(Reach { mediation: reach.needed_mediation(), ..reach })
    }

    fn guard(&mut self, path: &Path, level: Level) {
        let level = self.guards.get(path).map_or(level, |other| level.min(*other));
        self.guards.insert(path.to_owned(), level);
        let folded = self.folded.entry(path.as_os_str().to_ascii_lowercase()).or_insert(level);
        *folded = level.min(*folded);
    }

    fn guarded(&self, path: &Path) -> Level {
        path.ancestors().filter_map(|above| self.guards.get(above).copied()).min().unwrap_or(Level::Write)
    }

    pub fn level(&self, path: &Path) -> Level {
        let granted = path.ancestors().find_map(|above| self.grants.get(above).copied());
        granted.unwrap_or(Level::Nothing).min(self.guarded(path))
    }

    /// Whether `path` lies in a folder that is to look empty.
    pub fn is_left_out(&self, path: &Path) -> bool {
        let deepest = path.ancestors().find_map(|above| self.grants.get_key_value(above));
        deepest.is_some_and(|(folder, level)| *level == Level::Nothing && folder != path)
    }

    /// As [`Reach::level`], for a path that the kernel spelled: a file that was removed has a mark after its name.
    pub fn level_of_open(&self, path: &Path) -> Level {
        let lower = path.as_os_str().to_ascii_lowercase();
        let bytes = lower.as_encoded_bytes();
        let name = OsStr::from_bytes(bytes.strip_suffix(b" (deleted)").unwrap_or(bytes));
        let folded = Path::new(name).ancestors().filter_map(|above| self.folded.get(above.as_os_str()).copied());
        folded.fold(self.level(path), Level::min)
    }

    fn ruled_below<'a>(&'a self, folder: &'a Path) -> impl Iterator<Item = &'a PathBuf> {
        let below = move |rules: &'a BTreeMap<PathBuf, Level>| {
            let from = rules.range(folder.to_owned()..).map(|(path, _)| path);
            from.take_while(move |path| path.starts_with(folder))
        };
        below(&self.grants).chain(below(&self.guards))
    }

    fn has_less_below(&self, folder: &Path, level: Level) -> bool {
        self.ruled_below(folder).any(|path| self.level(path) < level)
    }

    /// Whether the jail may make, move or remove the entry `path`. What leads to a rule's path stays where it is.
    pub fn may_replace(&self, path: &Path) -> bool {
        let is_writable = |path: &Path| self.level_of_open(path) == Level::Write;
        let lower = path.as_os_str().to_ascii_lowercase();
        is_writable(path)
            && path.parent().is_some_and(is_writable)
            && self.ruled_below(path).next().is_none()
            && !self.folded.keys().any(|guard| Path::new(guard).starts_with(&lower))
    }

    /// Whether the supervisor opens some files for reading in the jail's place, whatever the [`Mediation`].
    pub fn needs_every_open(&self) -> bool {
        self.hides_command_lines || !self.stand_ins.is_empty()
    }

    pub fn has_socket(&self, path: &Path) -> bool {
        self.sockets.contains(path) && self.guarded(path) > Level::Nothing
    }

    fn needed_mediation(&self) -> Mediation {
        let writable = || self.grants.keys().filter(|path| self.level(path) == Level::Write);
        match [Level::Read, Level::Write].map(|level| writable().any(|path| self.has_less_below(path, level))) {
            [true, _] => Mediation::Everything,
            [false, true] => Mediation::Writes,
            [false, false] => Mediation::SharedMemory,
        }
    }

    pub fn add_rules(&self, policy: &Policy, rules: &mut Rules) -> Result<()> {
        let granted = policy.grants.iter().filter(|grant| grant.access == Access::Device).map(|grant| &*grant.path);
        let devices = tree::DEVICES.iter().chain(&["/dev/ptmx"]).map(Path::new).chain(granted);
        let devices = devices.filter(|path| self.guarded(path) == Level::Write).map(|path| (path, Rights::Device));
        let kernel = KERNEL_FOLDERS.iter().filter(|path| !(self.hides_command_lines && **path == PROC));
        let kernel = kernel.map(|path| (Path::new(path), Rights::Read));
        // Bun opens every folder above its own, and a rule for one of those holds for all below it.
        for (path, rights) in devices.chain(kernel).chain([(Path::new("/"), Rights::List)]) {
            if let Ok(place) = path.canonicalize().and_then(|real| mount::locate(CWD, real)) {
                rules.add(&place, rights)?;
            }
        }
        for path in self.grants.keys() {
            let is_whole = self.level(path) == Level::Write && !self.has_less_below(path, Level::Write);
            if !is_whole {
                self.cover(path, Level::Read, rules)?;
            }
            self.cover(path, Level::Write, rules)?;
        }
        Ok(())
    }

    /// Allows `level` at `path` and below, apart from where the policy gives less.
    fn cover(&self, path: &Path, level: Level, rules: &mut Rules) -> Result<()> {
        if self.level(path) < level {
            return Ok(());
        }
        let place = match mount::locate(CWD, path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && !self.grants.contains_key(path) => return Ok(()),
            place => place.at(Step::Landlock, path)?,
        };
        match mount::inspect(&place).at(Step::Landlock, path)?.kind {
            FileType::Symlink => Ok(()),
            FileType::Directory if self.has_less_below(path, level) => {
                let mut entries = path.read_dir().into_iter().flatten().flatten();
                entries.try_for_each(|entry| self.cover(&entry.path(), level, rules))
            }
            _ => rules.add(&place, if level == Level::Write { Rights::Write } else { Rights::Read }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn reach(guards: &[(&str, Level)]) -> Reach {
        let grants = [("/h", Level::Read), ("/h/state", Level::Nothing), ("/h/state/w", Level::Write)];
        let mut reach = Reach { grants: grants.map(|(path, level)| (path.into(), level)).into(), ..Reach::default() };
        guards.iter().for_each(|(path, level)| reach.guard(path.as_ref(), *level));
        reach
    }

    #[test]
    fn the_deepest_grant_decides_and_a_guard_wins() {
        let reach = reach(&[("/h/state/w/a/key", Level::Nothing), ("/h/state/w/kept", Level::Read)]);
        for (path, level, may_replace) in [
            ("/etc", Level::Nothing, false),
            ("/h/file", Level::Read, false),
            ("/h/state/other", Level::Nothing, false),
            ("/h/state/w", Level::Write, false),
            ("/h/state/w/new", Level::Write, true),
            ("/h/state/w/a", Level::Write, false),
            ("/h/state/w/A", Level::Write, false),
            ("/h/state/w/a/keys", Level::Write, true),
            ("/h/state/w/a/KEY", Level::Nothing, false),
            ("/h/state/w/a/key (deleted)", Level::Nothing, false),
            ("/h/state/w/kept/new", Level::Read, false),
        ] {
            assert_eq!(
                (reach.level_of_open(path.as_ref()), reach.may_replace(path.as_ref())),
                (level, may_replace),
                "{path}"
            );
        }
    }

    #[test]
    fn only_a_denial_in_a_writable_folder_sends_ordinary_calls_to_the_supervisor() {
        assert_eq!(reach(&[("/h/key", Level::Nothing)]).needed_mediation(), Mediation::SharedMemory);
        assert_eq!(reach(&[("/h/state/w/a", Level::Read)]).needed_mediation(), Mediation::Writes);
        assert_eq!(reach(&[("/h/state/w/a", Level::Nothing)]).needed_mediation(), Mediation::Everything);
    }
}
