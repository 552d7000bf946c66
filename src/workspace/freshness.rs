//! When a file's time must not cross as it is. A build takes an output that is newer than its source for up to date,
//! which is false once the two come from different versions of the project.
//!
//! So a source that arrives where an output was written after it gets the present time, and an output that arrives
//! beside another version of a source gets a time before that one's.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::io::Read;

use super::changes::Changes;
use super::git::index::Tracked;
use super::ignores::Ignores;
use super::merge::is_text;
use super::scope::Scope;
use crate::host::name::Name;
use crate::host::node::{Kind, Node, now_ns};
use crate::host::tree::HOST;

/// The paths that get another time than their own.
pub type Times = BTreeMap<Name, i64>;

/// Some tools compare whole seconds.
const SECOND_NS: i64 = 1_000_000_000;
const MAX_RECENT: usize = 256;

/// Tells the host's sources: the files that git does not ignore, and that are text or tracked.
pub struct Sources<'a>(Ignores<'a>, Tracked);

impl<'a> Sources<'a> {
    pub fn new(scope: &'a Scope) -> Sources<'a> {
        Sources(Ignores::new(&HOST, scope), Tracked::default())
    }

    pub fn has(&mut self, path: &Name) -> bool {
        let mut start = Vec::new();
        let mut read = || HOST.place(path)?.open()?.take(4096).read_to_end(&mut start);
        !self.0.is_ignored(path, false) && ((read().is_ok() && is_text(&start)) || self.1.id(path).is_some())
    }
}

/// When a file was written. A time in the future does not count.
pub fn written_ns(node: &Node) -> Option<i64> {
    (node.kind == Kind::File).then(|| node.modified_ns.min(node.changed_ns))
}

/// The host's files that were written last, the latest first.
#[derive(Debug, Clone, Default)]
pub struct Recent(Vec<(i64, Name)>);

impl Recent {
    pub fn add<'a>(&mut self, nodes: impl Iterator<Item = (&'a Name, &'a Node)>) {
        let mut files = Vec::from_iter(nodes.filter_map(|(path, node)| Some((written_ns(node)?, path))));
        if files.len() > MAX_RECENT {
            files.select_nth_unstable_by_key(MAX_RECENT, |(time, _)| Reverse(*time));
        }
        self.0.extend(files.into_iter().take(MAX_RECENT).map(|(time, path)| (time, path.clone())));
        self.0.sort_by_key(|(time, _)| Reverse(*time));
    }

    /// When the last output was written, if after `since_ns`. One may lie beyond the end of a full list.
    fn latest_output(&self, sources: &mut Sources<'_>, since_ns: i64) -> Option<i64> {
        let mut newer = self.0.iter().take_while(|(time, _)| *time > since_ns).enumerate();
        newer.find(|(index, (_, path))| index + 1 == MAX_RECENT || !sources.has(path)).map(|(_, (time, _))| *time)
    }
}

/// Whether `new` was written after `old`, and not merely moved or copied with its time, but before `latest_ns`.
pub fn is_late(old: &Node, new: &Node, latest_ns: i64) -> bool {
    [old.kind, new.kind] == [Kind::File; 2] && old.modified_ns < new.modified_ns && new.changed_ns < latest_ns
}

/// The present time for each, in the order of the times that they have: one may have been made from another.
pub fn renewed(mut times: Times) -> Times {
    let mut order = Vec::from_iter(times.values().copied());
    order.sort_unstable();
    let first = now_ns() - order.len() as i64;
    times.values_mut().for_each(|time| *time = first + order.partition_point(|other| other < time) as i64);
    times
}

/// The time of an output that is to look older than all of `sources`, if there are any.
pub fn before<'a>(sources: impl Iterator<Item = &'a Node>) -> Option<i64> {
    sources.filter(|node| node.kind == Kind::File).map(|file| file.modified_ns.saturating_sub(SECOND_NS)).min()
}

/// The agent's sources that are older than an output on the host, each with the present time.
pub fn of_late_sources(changes: &Changes, recent: &Recent) -> Times {
    let mut sources = Sources::new(&changes.scope);
    let first = changes.files.values().filter_map(|change| Some(change.old.and(change.new)?.changed_ns)).min();
    let Some(latest_ns) = first.and_then(|first| recent.latest_output(&mut sources, first)) else {
        return Times::new();
    };
    let late = changes.files.iter().filter_map(|(path, change)| {
        let (old, new) = change.old.zip(change.new)?;
        (is_late(&old, &new, latest_ns) && sources.has(path)).then(|| (path.clone(), new.modified_ns))
    });
    renewed(late.collect())
}

/// The agent's ignored files, made older than the host's version of each source that `stays` as it is.
pub fn of_outputs(changes: &Changes, stays: impl Fn(&Name) -> bool) -> Times {
    let mut sources = Sources::new(&changes.scope);
    let staying = changes.files.iter().filter(|(path, it)| it.old.is_some() && stays(path) && sources.has(path));
    let Some(time) = before(Vec::from_iter(staying.filter_map(|(path, _)| HOST.find(path))).iter()) else {
        return Times::new();
    };
    let newer = changes.files.iter().filter(|(_, it)| it.new.is_some_and(|new| new.modified_ns > time));
    newer.filter(|(path, _)| sources.0.is_ignored(path, false)).map(|(path, _)| (path.clone(), time)).collect()
}

/// Gives the host's files these times. Only its owner may set a file's.
pub fn set(times: &Times) {
    times.iter().for_each(|(path, time)| drop(HOST.place(path).and_then(|place| place.set_modified(*time))));
}
