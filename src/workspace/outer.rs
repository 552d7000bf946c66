//! Whether the jail may have a repository that lies outside the workspace. Whoever wrote `.git` chose where it
//! leads, so that alone proves nothing.

use std::path::Path;

use super::git::layout::{Checkout, pointer};
use crate::host::machine::Machine;
use crate::host::paths;
use crate::host::text::{shell_word, shown};
use crate::host::tree::HOST;
use crate::store::Store;

/// `git init --separate-git-dir` makes the repository within this time of writing `.git`.
const INIT_NS: i64 = 5_000_000_000;

/// The checkout of a linked worktree, a submodule or a separate git folder, if its repository may be granted.
/// The error is a note for the user.
pub fn outer_repository(machine: &Machine, workspace: &Path) -> Result<Option<Checkout>, String> {
    let outer = Checkout::around(workspace).filter(|it| it.top == workspace && !it.common.starts_with(workspace));
    let Some(checkout) = outer else { return Ok(None) };
    match objection(machine, &checkout) {
        None => Ok(Some(checkout)),
        Some(why) => Err(format!("git will not work in the jail: .git leads to {}, {why}", shown(&checkout.own))),
    }
}

fn objection(machine: &Machine, checkout: &Checkout) -> Option<String> {
    let private = [machine.home.clone(), machine.state_dir(), machine.config_dir()];
    if private.iter().any(|private| paths::real(private).starts_with(&checkout.common)) {
        return Some("which holds your home folder or brig's own files".into());
    }
    if !["objects", "refs"].iter().all(|name| HOST.is_folder(&checkout.common.join(name))) {
        return Some("which is no repository. If that has moved, mend the path in .git".into());
    }
    if checkout.is_acknowledged() {
        return None;
    }
    if checkout.own != checkout.common {
        let remedy = "If the folder has moved, run `git worktree repair`";
        return Some(format!("which does not name this folder as its worktree. {remedy}"));
    }
    if !checkout.names_no_folder() {
        return Some("which is the repository of another folder, or of none".into());
    }
    may_be_agents(&Store::of(machine), checkout).then(|| {
        let [own, top] = [&checkout.own, &checkout.top].map(|path| shell_word(&shown(path)).to_string());
        format!(
            "and an agent could have made it lead there. \
             If that is this folder's repository: git --git-dir {own} config core.worktree {top}"
        )
    })
}

/// Whether an agent could have written `.git`, or a link on the way from there.
fn may_be_agents(store: &Store, checkout: &Checkout) -> bool {
    let file = checkout.top.join(".git");
    let way = paths::resolve(&pointer(&HOST, &file).map_or(file.clone(), |target| checkout.top.join(target)));
    let has_doubtful_link = way.link_paths().any(|link| *link != file && store.written_around(link).is_some());
    // From a copy, such a file lands only by `brig apply`, which does not also make the repository.
    let lead = HOST.find(&checkout.own.join("objects")).zip(HOST.find(&file));
    let came_with_repository =
        lead.is_some_and(|(objects, file)| (0..INIT_NS).contains(&(objects.born_ns - file.changed_ns)));
    has_doubtful_link || store.may_be_agents(&file) || (store.may_have_landed(&file) && !came_with_repository)
}
