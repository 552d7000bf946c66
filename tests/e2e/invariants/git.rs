//! A repository that the agent has written. What brig judges must be just what git finds once it has landed.

use std::collections::BTreeSet;
use std::io::Write;
use std::path::PathBuf;
use std::process::Command;

use brig::host::name::Name;
use brig::host::tree::Tree;
use brig::readers::{HashKind, Item, Quarantine, Scope, Snapshot, Target, Transaction, Value};

fn git() -> PathBuf {
    let folders = std::env::var_os("PATH").unwrap();
    std::env::split_paths(&folders).map(|folder| folder.join("git")).find(|git| git.exists()).unwrap()
}

/// The agent's copy of a repository, and an empty place for it to land in.
struct Sides {
    root: tempfile::TempDir,
    scope: Scope,
    folder: Name,
    copy: Tree,
}

impl Sides {
    fn with(files: &[(&str, &[u8])]) -> Sides {
        let root = tempfile::tempdir().unwrap();
        let (copy, folder) = (Tree::create(&root.path().join("copy")).unwrap(), Name::of("/fuzzed/.git"));
        ["objects", "refs"].iter().for_each(|name| copy.make_folder(&folder.join(name)).unwrap());
        for (name, content) in [("HEAD", &b"ref: refs/heads/main\n"[..])].iter().chain(files) {
            copy.write(&folder.join(name), content).unwrap();
        }
        let scope = Scope { roots: vec![Name::of("/fuzzed")], git: Some(git().into()), ..Scope::default() };
        Sides { root, scope, folder, copy }
    }

    fn quarantine(&self) -> Quarantine<'_> {
        Quarantine::new(&self.scope, self.root.path(), &self.folder, Vec::new())
    }

    /// Reads the copy, and writes what it holds as a new repository, which must read the same.
    fn cross(&self) -> Option<Snapshot> {
        let (quarantine, nothing) = (self.quarantine(), Snapshot::default());
        let read = quarantine.side(&self.copy).read(&nothing).ok()?.snapshot;
        read.head(&Name::default())?;
        let landed = Tree::create(&self.root.path().join("landed")).unwrap();
        let (side, empty) = (quarantine.side(&landed), Default::default());
        // As when one ref is in another's way. The changes then stay held.
        Transaction::begin(side, &empty, &nothing.edits_to(&read), None).ok()?.commit("fuzz", &|_, _| {}).ok()?;
        assert_eq!(side.read(&nothing).unwrap().snapshot, read);
        Some(read)
    }

    /// What git prints in the repository that has landed, in pieces that end in `end`.
    fn ask_git(&self, args: &str, end: u8) -> BTreeSet<Name> {
        let mut git = Command::new(git());
        git.env_clear().env("GIT_CONFIG_NOSYSTEM", "1").current_dir(self.root.path().join("landed/fuzzed"));
        let output = git.args(args.split(' ')).output().unwrap();
        assert!(output.status.success(), "git {args}: {}", output.stderr.escape_ascii());
        output.stdout.split_inclusive(|byte| *byte == end).map(|it| Name::from_bytes(&it[..it.len() - 1])).collect()
    }
}

fn joined(parts: &[&[u8]]) -> Name {
    Name::from_bytes(parts.concat())
}

pub fn git_config(data: &[u8]) {
    let sides = Sides::with(&[("config", data)]);
    let Some(read) = sides.cross() else { return };
    let mut judged = BTreeSet::new();
    for (key, values) in read.0.iter().filter_map(|(item, value)| Some((item.key()?, Value::lines(Some(value))))) {
        judged.extend(values.iter().map(|value| joined(&[key.bytes(), b"\n", value.bytes()])));
    }
    if !judged.is_empty() {
        assert_eq!(sides.ask_git("--git-dir=none config --file .git/config --no-includes --list -z", 0), judged);
    }
}

pub fn git_index(data: &[u8]) {
    let sides = Sides::with(&[("index", data)]);
    let Some(read) = sides.cross() else { return };
    let mut judged = BTreeSet::new();
    for (item, value) in &read.0 {
        let (Item::Entry { path, .. }, Value::Stages(stages)) = (item, value) else { continue };
        // These never land.
        if !stages.is_sorted_by(|a, b| 0 < a.number && a.number < b.number) || path.bytes().is_empty() {
            return;
        }
        let fields = stages.iter().map(|stage| format!("{:06o} {} {}\t", stage.mode, stage.id, stage.number));
        judged.extend(fields.map(|fields| joined(&[fields.as_bytes(), path.bytes()])));
    }
    if !judged.is_empty() {
        assert_eq!(sides.ask_git("ls-files --stage --sparse -z", 0), judged);
    }
}

fn assert_git_finds_its_refs(sides: &Sides) {
    let Some(read) = sides.cross() else { return };
    let row = |(item, value): (&Item, &Value)| match value {
        Value::Ref(Target::Id(id)) => Some(joined(&[id.as_bytes(), b" ", item.file().bytes()])),
        Value::Lines(lines) if *item == Item::Stash => Some(joined(&[&lines.last()?.bytes()[..41], b"refs/stash"])),
        _ => None,
    };
    let format = "%(if)%(symref)%(then)%(else)%(objectname)%20%(refname)%(end)";
    let found = sides.ask_git(&format!("for-each-ref --omit-empty --format={format}"), b'\n');
    // Git takes an id in either case.
    let lowered = |rows: BTreeSet<Name>| BTreeSet::from_iter(rows.iter().map(|row| row.text().to_ascii_lowercase()));
    assert_eq!(lowered(found), lowered(read.0.iter().filter_map(row).collect()));
}

/// `packed-refs`, a loose ref, the stash's reflog and HEAD, with a `|` between.
pub fn git_refs(data: &[u8]) {
    let names = ["packed-refs", "refs/heads/loose", "logs/refs/stash", "HEAD"];
    assert_git_finds_its_refs(&Sides::with(&Vec::from_iter(names.into_iter().zip(data.split(|byte| *byte == b'|')))));
}

pub fn git_reftable(data: &[u8]) {
    let config = ("config", &b"[extensions]\nrefstorage = reftable\n"[..]);
    assert_git_finds_its_refs(&Sides::with(&[config, ("reftable/tables.list", b"a.ref\n"), ("reftable/a.ref", data)]));
}

fn sha1(bytes: &[u8]) -> Vec<u8> {
    ring::digest::digest(&ring::digest::SHA1_FOR_LEGACY_USE_ONLY, bytes).as_ref().to_vec()
}

/// A pack without its checksum, or an object before it is deflated. All that brig takes in is what its name says.
pub fn git_object(data: &[u8]) {
    let hex = |bytes: &[u8]| String::from_iter(sha1(bytes).iter().map(|byte| format!("{byte:02x}")));
    let loose = |id: &str| format!("objects/{}/{}", &id[..2], &id[2..]);
    let mut deflated = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    deflated.write_all(data).unwrap();
    let (deflated, pack, forged) = (deflated.finish().unwrap(), [data, &sha1(data)].concat(), loose(&"1".repeat(40)));
    let honest =
        if data.starts_with(b"PACK") { ("objects/pack/a.pack", &pack) } else { (&*loose(&hex(data)), &deflated) };
    let sides = Sides::with(&[(honest.0, honest.1), (&forged, &deflated)]);
    let (quarantine, hash) = (sides.quarantine(), HashKind::Sha1);
    quarantine.import(hash, &sides.copy).unwrap();
    assert!(!quarantine.folder.join(&forged).exists());

    let printed = quarantine.run(hash, &["cat-file", "--batch-all-objects", "--batch"], std::io::empty()).unwrap();
    let mut rest = &printed[..];
    while let Some(end) = rest.iter().position(|byte| *byte == b'\n') {
        let (id, header) = str::from_utf8(&rest[..end]).unwrap().split_once(' ').unwrap();
        let size: usize = header.split_once(' ').expect("git cannot read it").1.parse().unwrap();
        let content;
        (content, rest) = rest[end + 1..].split_at(size + 1);
        assert_eq!(hex(&[header.as_bytes(), b"\0", &content[..size]].concat()), id);
        let ids = [id.to_owned()];
        let _ = (quarantine.whole(hash, &ids.clone().into(), &[]), quarantine.new_commits(hash, &ids, &[]));
    }
}
