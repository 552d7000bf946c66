//! What the journal's rows add up to: where each file, ref and checkout goes back to.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use super::journal::{Row, checksum};
use crate::host::name::Name;
use crate::host::node::{Node, looks_like};
use crate::host::place::{Place, same_content};
use crate::host::tree::HOST;
use crate::workspace::blobs::{Blob, Blobs};
use crate::workspace::git::snapshot::{Edit, Edits, Item, Snapshot, Value};
use crate::workspace::swap::changed_meanwhile;

/// All that happened to one path since the user last had their own version there.
pub struct History {
    pub old: Option<Node>,
    pub kept: Option<Blob>,
    /// Each version of the agent's, with its checksum. A kill may have kept the last from landing.
    landed: Vec<(Option<Node>, Option<u64>)>,
    /// The user's versions before `kept` that the agent replaced too, the oldest first.
    pub earlier: Vec<Blob>,
    /// The user changed it between two changes of the agent's.
    pub is_interrupted: bool,
}

impl History {
    /// Whether `node`, which is at `place`, is a version of the agent's. Git may have written the same bytes anew.
    fn has_landed(&self, node: Option<&Node>, place: impl Fn() -> Option<Place>) -> bool {
        let is_alike = |it: &Node| node.is_some_and(|n| (n.kind, n.mode, n.size) == (it.kind, it.mode, it.size));
        let mut sums = self.landed.iter().filter_map(|(new, sum)| sum.filter(|_| new.as_ref().is_some_and(is_alike)));
        let mut own = None;
        self.landed.iter().any(|(landed, _)| looks_like(landed.as_ref(), node))
            || sums.any(|sum| *own.get_or_insert_with(|| checksum(&place()?, node?)) == Some(sum))
    }

    /// Whether the host has had a file of the agent's here.
    pub fn was_replaced(&self) -> bool {
        self.landed.iter().any(|(node, _)| node.is_some_and(|node| !node.is_folder()))
    }

    /// What the host has, if that is the agent's version. It is `None` if the user's is back already.
    pub fn agents_version(&self, path: &Name, blobs: &Blobs) -> io::Result<Option<Option<Node>>> {
        let now = HOST.node(path)?;
        let last = self.landed.last().and_then(|(node, _)| node.as_ref());
        if looks_like(now.as_ref(), self.old.as_ref()) && (self.kept.is_none() || !looks_like(last, now.as_ref())) {
            return Ok(None);
        }
        let is_of_another_sort = |new: Node| self.old.is_some_and(|old| old.is_folder() != new.is_folder());
        let was_cleared = now.is_none() && self.landed.iter().filter_map(|(node, _)| *node).any(is_of_another_sort);
        if was_cleared || self.has_landed(now.as_ref(), || HOST.place(path).ok()) {
            return Ok(Some(now));
        }
        let is_back = || {
            let (now, old) = now.zip(self.old).filter(|(now, old)| now.mode == old.mode)?;
            Some(same_content((&HOST.place(path).ok()?, &now), (&blobs.place(self.kept?).ok()?, &old)))
        };
        if is_back() == Some(true) { Ok(None) } else { Err(changed_meanwhile()) }
    }
}

pub fn histories<'a>(rows: &'a [Row], blobs: &Blobs) -> BTreeMap<&'a Name, History> {
    let mut histories = BTreeMap::<&Name, History>::new();
    for row in rows {
        let Row::File { path, old, kept, new, checksum } = row else { continue };
        let start =
            || History { old: *old, kept: *kept, landed: Vec::new(), earlier: Vec::new(), is_interrupted: false };
        let history = histories.entry(path).or_insert_with(start);
        if !history.landed.is_empty() && !history.has_landed(old.as_ref(), || blobs.place((*kept)?).ok()) {
            let earlier = history.earlier.drain(..).chain(history.kept).collect();
            *history = History { earlier, is_interrupted: true, ..start() };
        }
        history.landed.push((*new, *checksum));
    }
    histories
}

/// The removed files that are now, byte for byte, at a path that `is_chosen`.
pub fn origins<'a>(
    histories: &BTreeMap<&'a Name, History>,
    blobs: &Blobs,
    is_chosen: impl Fn(&Name) -> bool,
) -> BTreeSet<&'a Name> {
    let last = |history: &History| history.landed.last().and_then(|(node, _)| *node);
    let mut by_size = BTreeMap::<u64, Vec<(&Name, Node)>>::new();
    for (path, history) in histories.iter().filter(|(path, _)| is_chosen(path)) {
        let new = last(history).filter(|new| !new.is_folder() && new.size > 0);
        new.into_iter().for_each(|new| by_size.entry(new.size).or_default().push((path, new)));
    }
    let is_moved = |history: &History| {
        let (old, kept) = (history.old?, blobs.place(history.kept?).ok()?);
        let is_same =
            |(path, new): &(&Name, Node)| HOST.place(path).is_ok_and(|it| same_content((&it, new), (&kept, &old)));
        by_size.get(&old.size)?.iter().any(is_same).then_some(())
    };
    let removed = histories.iter().filter(|(path, history)| !is_chosen(path) && last(history).is_none());
    removed.filter(|(_, history)| is_moved(history).is_some()).map(|(path, _)| *path).collect()
}

#[derive(Default)]
pub struct NetEdits {
    /// From the user's last own value to the agent's last.
    pub edits: Edits,
    /// The branches that the user moved between two moves of the agent's.
    pub interrupted: BTreeSet<Item>,
}

/// By git folder.
pub fn net_edits(rows: &[Row]) -> BTreeMap<&Name, NetEdits> {
    let mut all = BTreeMap::<&Name, NetEdits>::new();
    for row in rows {
        let Row::Git { folder, edits } = row else { continue };
        let net = all.entry(folder).or_default();
        for (item, edit) in edits {
            let old = match net.edits.remove(item) {
                None => edit.old.clone(),
                Some(earlier) if *item == Item::Stash => {
                    let stash = Snapshot(edit.old.iter().map(|value| (Item::Stash, value.clone())).collect());
                    stash.after(item, &earlier.reversed())
                }
                Some(earlier) if earlier.new == edit.old || earlier.old == edit.old => earlier.old,
                Some(_) => {
                    net.interrupted.extend(item.is_branch().then(|| item.clone()));
                    edit.old.clone()
                }
            };
            net.edits.insert(item.clone(), Edit { old, new: edit.new.clone() });
        }
    }
    all
}

/// The last row that changed a checkout before the user moved its HEAD, and the HEAD that undo can go back to.
/// `now` is the host's.
pub fn last_row_built_on(rows: &[Row], folder: &Name, head: &Item, now: &Value) -> Option<(usize, Value)> {
    let (mut reached, mut moves) = (None::<&Value>, Vec::new());
    let mut found = None;
    for (index, row) in rows.iter().enumerate().rev() {
        let Row::Git { folder: own, edits } = row else { continue };
        let edit = edits.get(head).filter(|_| own == folder);
        let branch = reached.unwrap_or(now).branch().cloned().map(Item::Ref);
        let is_break = match edit {
            // A kill may have come between a row and its step, which a later row then repeats.
            Some(edit) => reached.is_some() && edit.new.as_ref() != reached && edit.old.as_ref() != reached,
            // The user has since switched to a branch that the agent moved.
            None => own == folder && branch.is_some_and(|branch| edits.contains_key(&branch)),
        };
        if is_break {
            found = Some((index, reached.unwrap_or(now).clone()));
            break;
        }
        moves.extend(edit.map(|edit| (index, edit)));
        reached = match edit.map(|edit| edit.old.as_ref()) {
            Some(None) => break,
            old => old.flatten().or(reached),
        };
    }
    // An undo that was killed may have taken HEAD back already.
    match moves.first() {
        Some((index, last)) if last.new.as_ref() != Some(now) && reached != Some(now) => Some((*index, now.clone())),
        _ => found,
    }
}
