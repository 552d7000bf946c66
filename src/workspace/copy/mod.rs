//! The private copy that the jail works in.
//!
//! ```text
//! tree/       stands for `/`, and holds the workspace at its own path
//! ledger      what each side had when they last agreed
//! bases       those versions' bytes, for merging
//! git/KEY     each repository's snapshot from then
//! excludes    the jail's ignore patterns
//! tmp/        files on their way in
//! closed      stamped when a session ends with the copy up to date
//! ```

mod build;
mod checkout;
mod close;
mod hiding;
mod incoming;
pub mod kept;
mod ledger;
mod lent;
mod moves;
mod objects;
mod refresh;
mod relocate;
mod remembered;
mod replay;
mod repositories;
mod scan;
mod stage;
mod stamps;
mod start;
mod uncommitted;
mod withheld;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

pub use self::checkout::{Files, files_of};
use self::hiding::Learnt;
use self::ledger::{Ledger, View};
pub use self::lent::lent_path;
pub use self::relocate::is_import_path;
pub use self::stage::Staging;
use super::blobs::Blobs;
use super::changes::Changes;
use super::facts::{self, Survey};
use super::freshness::Recent;
use super::merge::Bases;
use super::scope::Scope;
use crate::host::name::Name;
use crate::host::node::Node;

use crate::host::tree::Tree;

pub const TREE: &str = "tree";
pub const EXCLUDES: &str = "excludes";
const CLOSED: &str = "closed";

/// The paths at which one side differs from the ledger, each with what lies there now.
type Differences = BTreeMap<Name, Option<Node>>;

pub struct Copy {
    pub folder: PathBuf,
    /// The record of the session that is using it.
    record: PathBuf,
    tree: Tree,
    temporaries: Blobs,
    bases: Bases,
    ledger: Ledger,
    host_changes: Differences,
    copy_changes: Differences,
    /// Git folders in which something may have changed, on either side.
    dirty_repositories: BTreeSet<Name>,
    /// Those whose edits must be staged anew.
    unstaged_repositories: BTreeSet<Name>,
    /// The stamps of the user's objects in each git folder, from before they were last brought in.
    object_stamps: HashMap<Name, BTreeSet<i64>>,
    /// By git folder.
    blocked: BTreeMap<Name, refresh::Blocked>,
    /// Ignored folders that are too large to copy.
    left_out: BTreeSet<Name>,
    /// What the jail made that never crosses: sockets, FIFOs, and whatever lies too deep.
    strays: BTreeSet<Name>,
    /// Folders that the jail has shut to their owner, which does not count as a change.
    shut: BTreeSet<Name>,
    /// Only the top of the user's folder has been looked at so far.
    is_behind: bool,
    /// When each new file of the user's was first seen.
    first_seen: HashMap<Name, Instant>,
    /// The two versions of each file whose edits were found to clash.
    clashes: HashMap<Name, (Option<Node>, Option<Node>)>,
    learnt: Learnt,
    /// The set of hidden files has changed since git in the jail was told of it.
    has_new_hidden: bool,
    /// Whether a jailed process may be using it.
    is_live: bool,
    /// While it is, the scans have seen all that the jail did before this time.
    pub seen_until_ns: i64,
    /// For the user, once the terminal is theirs.
    pub notes: BTreeSet<String>,
}

impl Copy {
    fn at(folder: &Path, record: &Path, ledger: Ledger) -> io::Result<Copy> {
        Ok(Copy {
            folder: folder.to_owned(),
            record: record.to_owned(),
            tree: Tree::create(&folder.join(TREE))?,
            temporaries: Blobs::at(folder.join("tmp")),
            bases: Bases::open(&folder.join("bases"))?,
            ledger,
            host_changes: Differences::new(),
            copy_changes: Differences::new(),
            dirty_repositories: BTreeSet::new(),
            unstaged_repositories: BTreeSet::new(),
            object_stamps: HashMap::new(),
            blocked: BTreeMap::new(),
            left_out: BTreeSet::new(),
            strays: BTreeSet::new(),
            shut: BTreeSet::new(),
            is_behind: false,
            first_seen: HashMap::new(),
            clashes: HashMap::new(),
            learnt: Learnt::default(),
            has_new_hidden: false,
            is_live: false,
            seen_until_ns: 0,
            notes: BTreeSet::new(),
        })
    }

    /// The copy as a killed launcher left it.
    pub fn reopen(folder: &Path, record: &Path) -> io::Result<Copy> {
        let ledger = Ledger::load(&folder.join("ledger")).ok_or_else(|| io::Error::other("its ledger is damaged"))?;
        Copy::at(folder, record, ledger)
    }

    pub fn scope(&self) -> &Scope {
        &self.ledger.header.scope
    }

    pub fn git_folders(&self) -> &BTreeSet<Name> {
        &self.ledger.header.git_folders
    }

    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Gives the folders above `paths` the times that they have on the other side, since some builds go by them.
    fn pass_folder_times<'a>(&self, paths: impl Iterator<Item = &'a Name>, (from, to): (&Tree, &Tree)) {
        let pending = if to.is_host() { &self.host_changes } else { &self.copy_changes };
        let busy: BTreeSet<&Path> = pending.keys().filter_map(|path| path.parent()).collect();
        let folders: BTreeSet<&std::ffi::OsStr> = paths.filter_map(|path| path.parent()).map(Path::as_os_str).collect();
        let folders = folders.into_iter().map(Path::new).filter(|it| self.scope().covers(it) && !busy.contains(it));
        for folder in folders.filter(|folder| to.is_folder(folder)) {
            if let Some(node) = from.find(folder).filter(Node::is_folder) {
                let _ = to.place(folder).and_then(|place| place.set_modified(node.modified_ns));
            }
        }
    }

    pub fn set_live(&mut self, is_live: bool) {
        self.is_live = is_live;
    }

    /// The repositories whose objects the jail borrows.
    pub fn lenders(&self) -> Vec<Name> {
        self.ledger.mirrors().iter().filter(|(_, mirror)| mirror.is_lent).map(|(folder, _)| folder.clone()).collect()
    }

    /// An empty list, into which this copy's changes can be staged.
    pub fn no_changes(&self) -> Changes {
        Changes {
            lenders: self.lenders(),
            ..Changes::new(&self.record, self.scope().clone(), Some(self.bases.clone()))
        }
    }

    pub fn hidden(&self) -> impl Iterator<Item = &Name> {
        self.ledger.entries().iter().filter(|(_, entry)| entry.view != View::Whole).map(|(path, _)| path)
    }

    /// The facts of the host for the classifier, without another walk.
    pub fn facts(&self) -> super::classify::Facts {
        let mut survey = Survey::default();
        let known = self.ledger.entries().iter().map(|(path, entry)| (path, &entry.host));
        for (path, node) in known.chain(&self.host_changes) {
            node.iter().for_each(|node| survey.add(self.scope(), path, node.kind));
        }
        survey.git_folders.clone_from(&self.ledger.header.git_folders);
        survey.recent = self.recent_on_host();
        facts::gather(self.scope(), &survey)
    }

    fn recent_on_host(&self) -> Recent {
        let (mut recent, known) = (Recent::default(), self.ledger.entries().iter().map(|(path, it)| (path, &it.host)));
        recent.add(known.chain(&self.host_changes).filter_map(|(path, node)| Some((path, node.as_ref()?))));
        recent
    }

    /// Whether a file that has just landed at `path` could change what [`Copy::facts`] finds.
    pub fn bears_on_facts(&self, path: &Name) -> bool {
        let mut survey = Survey::default();
        self.ledger.get(path).copy.iter().for_each(|node| survey.add(self.scope(), path, node.kind));
        !survey.is_empty()
            || super::classify::list::is_listed(&super::classify::list::fold(self.scope().relative(path)))
            || super::walk::git_folder_of(&self.ledger.header.git_folders, path).is_some()
    }

    /// The files that the jail was given in a folder.
    pub fn files_in(&self, folder: &Name) -> Vec<Name> {
        let entries = crate::host::name::inside(self.ledger.entries(), folder);
        let files = entries.filter(|(_, entry)| entry.copy.is_some_and(|copy| !copy.is_folder()));
        files.map(|(path, _)| path.clone()).collect()
    }

    /// A kill after a failure here only makes more changes look like the agent's.
    pub fn save(&mut self) {
        let _ = self.ledger.save();
    }
}
