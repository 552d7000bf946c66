//! Which commits the user has chosen for their branches. The reflogs tell the user's moves from those that brig landed.

use std::collections::{BTreeMap, BTreeSet};

use gix::bstr::ByteSlice;

use super::program::{git, lines, output};
use super::snapshot::{Item, Snapshot};
use crate::host::name::Name;
use crate::host::tree::HOST;
use crate::workspace::scope::Scope;

const MAX_LOG_BYTES: u64 = 64 << 20;
const BRIG: &str = "brig <brig@example.com>";

/// One line of a reflog.
struct Move {
    id: String,
    is_agents: bool,
    /// The branch that it switched to.
    branch: Option<String>,
}

impl Move {
    /// From the new id, who made the move, a tab and a message.
    fn parse(line: &str) -> Option<Move> {
        let (id, rest) = line.split_once(' ')?;
        let switch = rest.split_once("\tcheckout: moving from ").and_then(|(_, names)| names.rsplit(' ').next());
        let branch = switch.map(|name| format!("refs/heads/{name}"));
        Some(Move { id: id.to_owned(), is_agents: rest.starts_with(BRIG), branch })
    }
}

/// The oldest first. A log whose start has expired still names the commit from before.
fn moves_in(file: &Name) -> Vec<Move> {
    let log = HOST.read(file, MAX_LOG_BYTES).unwrap_or_default();
    let log = log.to_str_lossy();
    let before = log.split_once(' ').map(|(id, _)| id).filter(|id| id.bytes().any(|digit| digit != b'0'));
    let before = before.map(|id| Move { id: id.to_owned(), is_agents: false, branch: None });
    before.into_iter().chain(log.lines().filter_map(|line| Move::parse(line.split_once(' ')?.1))).collect()
}

/// The same from a reftable, for each ref's full name.
fn moves_in_tables(scope: &Scope, folder: &Name, names: &[String]) -> BTreeMap<String, Vec<Move>> {
    let args = ["log", "-g", "--no-show-signature", "--ignore-missing", "--stdin", "--format=%gD %H %gn <%ge>%x09%gs"];
    let log = git(scope, folder, args).and_then(|command| output(command, lines(names))).unwrap_or_default();
    let mut moves = BTreeMap::<String, Vec<Move>>::new();
    for (selector, rest) in log.to_str_lossy().lines().rev().filter_map(|line| line.split_once(' ')) {
        moves.entry(selector.split("@{").next().unwrap_or_default().to_owned()).or_default().extend(Move::parse(rest));
    }
    moves
}

/// The tips of `snapshot`, a part of the host's repository at `folder`. One that an agent set, and that the user has
/// not checked out since, gives way to the last that the user had there.
pub fn of_user(scope: &Scope, folder: &Name, snapshot: &Snapshot) -> Vec<String> {
    let tips = snapshot
        .without_entries()
        .filter(|(item, it)| it.branch().is_none() && (item.is_branch() || matches!(item, Item::Head { .. })));
    let tips = Vec::from_iter(tips.filter_map(|(item, value)| Some((item.file().text().into_owned(), value.id()?))));
    let checkouts = super::layout::checkouts(&HOST, folder);
    let heads = Vec::from_iter(checkouts.iter().map(|own| own.child("HEAD").text().into_owned()));
    let names = Vec::from_iter(BTreeSet::from_iter(tips.iter().map(|(name, _)| name).chain(&heads).cloned()));
    let log_of = |name: &str| match name.strip_suffix("HEAD").filter(|_| !name.starts_with("refs/")) {
        Some(own) => folder.child(format!("{own}logs/HEAD")),
        None => folder.child("logs").child(name),
    };
    let logs = match HOST.is_folder(&folder.join("reftable")) {
        true => moves_in_tables(scope, folder, &names),
        false => names.iter().map(|name| (name.clone(), moves_in(&log_of(name)))).collect(),
    };
    let switches = heads.iter().filter_map(|head| logs.get(head)).flatten().filter(|it| !it.is_agents);
    let visited = BTreeSet::from_iter(switches.filter_map(|it| Some((it.branch.as_ref()?, &it.id))));
    let chosen = |(name, tip): &(String, &str)| {
        let moves = logs.get(name).map_or(&[][..], Vec::as_slice);
        if moves.last().is_none_or(|last| last.id != *tip) {
            return Some((*tip).to_owned());
        }
        moves.iter().rfind(|it| !it.is_agents || visited.contains(&(name, &it.id))).map(|it| it.id.clone())
    };
    tips.iter().filter_map(chosen).collect()
}
