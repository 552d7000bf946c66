//! Appends that landed just before a kill. The copy's ledger never heard of them, so they would land twice.

use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::journal::{Journal, Row};
use crate::host::name::Name;
use crate::host::node::Node;
use crate::host::tree::HOST;
use crate::workspace::changes::{Change, Changes};

const MAX_BYTES: u64 = 256 << 20;

/// Takes them out of the changes that a killed session holds.
pub fn drop_landed_appends(record: &Path) -> Result<()> {
    let Some(mut changes) = Changes::load(record)? else { return Ok(()) };
    let rows = Journal::new(record, Default::default()).read()?;
    let last: HashMap<_, _> = HashMap::from_iter(rows.into_iter().filter_map(|row| match row {
        Row::File { path, old, new, .. } => Some((path, old.zip(new)?)),
        _ => None,
    }));
    let has_landed = |(path, step): (&Name, &(Node, Node))| {
        changes.files.get(path).and_then(|change| is_all_of(&changes, path, change, *step)) == Some(true)
    };
    let landed = HashMap::<_, _>::from_iter(last.iter().filter(|row| has_landed(*row)));
    if changes.drop_files(|path, _| landed.contains_key(path)) { changes.save() } else { Ok(()) }
}

/// Whether the step from `old` to `new` appended all that `change` adds. The user's lines may lie around it.
fn is_all_of(changes: &Changes, path: &Name, change: &Change, (old, new): (Node, Node)) -> Option<bool> {
    let base = change.base.map_or(change.old?.size, |base| base.length.into());
    let added = new.size.checked_sub(old.size)?;
    if old.inode != new.inode || old.size < base || change.new?.size != base + added {
        return Some(false);
    }
    let (ours, theirs) = (HOST.read(path, MAX_BYTES).ok()?, changes.content(change, MAX_BYTES)?);
    let (start, end) = theirs.split_at_checked(base as usize)?;
    Some(ours.starts_with(start) && ours.get(old.size as usize..)?.contains_str(end))
}
