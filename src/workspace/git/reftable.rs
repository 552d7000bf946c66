//! Refs in the reftable format, which git reads and writes for us. The jail's copy always has plain files.

use std::io::empty;
use std::os::unix::process::CommandExt;
use std::path::Path;

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::program::{git, output};
use super::quarantine::{Quarantine, bare_config};
use super::snapshot::{Edit, HashKind, Item, RESCUED, Target, Value, stash_id};
use crate::host::name::Name;
use crate::host::tree::{HOST, Tree};
use crate::workspace::scope::Scope;

/// Of all the tables together.
const MAX_TABLE_BYTES: u64 = 256 << 20;

/// As the files of the other format would hold them.
pub struct Tables {
    pub head: Vec<u8>,
    pub refs: Vec<(Name, Vec<u8>)>,
    pub stash: Vec<Vec<u8>>,
}

/// Reads the tables in the folder `own` from a copy of them, so that git sees nothing else of that repository.
pub fn read(quarantine: &Quarantine<'_>, hash: HashKind, tree: &Tree, own: &Path) -> Result<Tables> {
    let (ours, staged) = (quarantine.tree(hash)?, Path::new("tables"));
    ours.remove_tree(staged)?;
    ours.write(&staged.join("config"), bare_config(hash, "refstorage = reftable").as_bytes())?;
    ours.write(&staged.join("HEAD"), b"ref: refs/heads/.invalid\n")?;
    ours.make_folder(&staged.join("refs"))?;
    let list = tree.read(&own.join("reftable/tables.list"), 1 << 20)?;
    let (mut checked, mut room) = (Vec::new(), MAX_TABLE_BYTES);
    for name in list.lines().filter(|name| !name.contains(&b'/')) {
        let table = Name::of("reftable").child(Name::from_bytes(name));
        let content = tree.read(&own.join(&table), room)?;
        room = room.saturating_sub(content.len() as u64);
        ours.write(&staged.join(&table), &content)?;
        checked.extend([name, b"\n"].concat());
    }
    ours.write(&staged.join("reftable/tables.list"), &checked)?;
    let run = |args: &[&str]| {
        let mut command = git(quarantine.scope, &quarantine.folder.join(staged), args)?;
        command.env("GIT_OBJECT_DIRECTORY", quarantine.folder.join("objects"));
        output(command, empty())
    };

    let head = run(&["symbolic-ref", "--no-recurse", "HEAD"]).map(|name| [b"ref: ", &name[..]].concat());
    let head = head.or_else(|_| run(&["rev-parse", "HEAD"]))?;
    let listed =
        run(&["for-each-ref", "--format=%(refname) %(if)%(symref)%(then)ref: %(symref)%(else)%(objectname)%(end)"])?;
    let refs = listed.lines().filter_map(|line| line.split_once_str(" "));
    let refs = Vec::from_iter(refs.map(|(name, value)| (Name::from_bytes(name), value.to_vec())));
    let has_stash = refs.iter().any(|(name, _)| name.bytes() == b"refs/stash");
    // The time is the commit's, which is the same in both formats and after a rewrite.
    let args = ["log", "-g", "--date=raw", "--format=%H %cn <%ce> %cd%x09%gs", "refs/stash"];
    let stash = if has_stash { run(&args)? } else { Vec::new() };
    Ok(Tables { head, refs, stash: stash.lines().rev().map(<[u8]>::to_vec).collect() })
}

/// Makes edits to the refs of the user's own repository. Each `old` is what it holds now.
pub fn write(scope: &Scope, folder: &Name, hash: HashKind, edits: &[(&Item, &Edit)], reason: &str) -> Result<()> {
    let owner = HOST.node(folder)?.map(|node| node.owner).filter(|_| rustix::process::geteuid().is_root());
    let run = |own: &Name, args: &[&str], last: &Name, input: &[u8]| {
        let mut command = git(scope, &folder.child(own), args)?;
        command.args(Some(last).filter(|last| !last.bytes().is_empty()));
        owner.iter().for_each(|(user, group)| _ = command.uid(*user).gid(*group));
        output(command, input).map(drop)
    };
    let none = Name::default();
    let id = |value: &Option<Value>| value.as_ref().and_then(Value::id).map_or_else(|| hash.null(), str::to_owned);
    let is_symbolic = |edit: &Edit| edit.old.iter().chain(&edit.new).any(|value| value.branch().is_some());
    // Removals go first, since `a` is in the way of `a/b`.
    for is_removal in [true, false] {
        let mut commands = Vec::new();
        for (item, edit) in edits.iter().filter(|(_, edit)| edit.new.is_none() == is_removal && !is_symbolic(edit)) {
            let Item::Ref(name) = item else { continue };
            let expected = if name.starts_with(RESCUED) { String::new() } else { format!(" {}", id(&edit.old)) };
            commands.extend([b"update ", name.bytes(), format!(" {}{expected}\n", id(&edit.new)).as_bytes()].concat());
        }
        if !commands.is_empty() {
            run(&none, &["update-ref", "-m", reason, "--no-deref", "--stdin"], &none, &commands)?;
        }
    }
    for (item, edit) in edits {
        let (own, name) = match item {
            Item::Head { checkout } => (checkout, "HEAD".into()),
            Item::Ref(name) if is_symbolic(edit) => (&none, name.text()),
            Item::Stash => {
                let [old, new] = [&edit.old, &edit.new].map(|value| Value::lines(value.as_ref()));
                if !new.starts_with(old) {
                    run(&none, &["update-ref", "-d", "refs/stash"], &none, b"")?;
                }
                for line in new.strip_prefix(old).unwrap_or(new) {
                    let (text, id) = (line.text(), Name::of(stash_id(line)));
                    let message = text.split_once('\t').map_or(reason, |(_, message)| message);
                    run(&none, &["update-ref", "--create-reflog", "-m", message, "refs/stash"], &id, b"")?;
                }
                continue;
            }
            _ => continue,
        };
        match &edit.new {
            Some(Value::Ref(target) | Value::Head { target, .. }) => match target {
                Target::Symbolic(branch) => run(own, &["symbolic-ref", "-m", reason, &name], branch, b"")?,
                Target::Id(id) => run(own, &["update-ref", "-m", reason, "--no-deref", &name], &Name::of(id), b"")?,
            },
            _ if matches!(item, Item::Ref(_)) => run(own, &["update-ref", "--no-deref", "-d", &name], &none, b"")?,
            _ => {}
        }
    }
    Ok(())
}
