//! Asking the quarantine about the agent's commits: whether they are whole, and which paths they touch.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::empty;

use anyhow::Result;
use gix::bstr::ByteSlice;

use super::program::lines;
use super::quarantine::Quarantine;
use super::snapshot::HashKind;
use super::snapshot::Stage;
use crate::host::name::Name;
use crate::workspace::merge::MAX_TEXT_BYTES;

/// Of a set that is not whole, this many are tried one by one. The rest count as incomplete.
const TRIES: usize = 64;

pub type Ids = BTreeSet<String>;

/// A path as a commit leaves it. The mode is zero and the id empty if it is removed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Touch {
    pub path: Name,
    pub mode: u32,
    pub id: String,
}

#[derive(Debug, Clone, Default)]
pub struct Commit {
    pub id: String,
    pub parents: Vec<String>,
    /// For a merge, the paths that differ from every parent.
    pub touches: Vec<Touch>,
}

/// An object with all that it leads to.
#[derive(Debug, Clone)]
pub struct Whole {
    pub kind: String,
    /// The commit that it is, or that it tags.
    pub commit: Option<String>,
}

impl Touch {
    pub fn removed(path: &Name) -> Touch {
        Touch { path: path.clone(), mode: 0, id: String::new() }
    }

    pub fn staged(path: &Name, stage: &Stage) -> Touch {
        Touch { path: path.clone(), mode: stage.mode, id: stage.id.clone() }
    }
}

/// The fields of a line of `--raw` end in the modes, the ids and a status, the last of each being the result's.
fn parse_touch(fields: &[u8], path: &[u8]) -> Option<Touch> {
    let fields = Vec::from_iter(fields.to_str().ok()?.trim_start_matches(':').split(' '));
    let sides = fields.len().checked_sub(1)? / 2;
    let mode = u32::from_str_radix(fields.get(sides.checked_sub(1)?)?, 8).ok()?;
    let id = if mode == 0 { "" } else { fields.get(2 * sides - 1)? };
    Some(Touch { path: Name::from_bytes(path), mode, id: id.to_owned() })
}

impl Quarantine<'_> {
    /// Those of `ids` that the user's repository would have whole, given that it has all that `known` lead to.
    pub fn whole(&self, hash: HashKind, ids: &BTreeSet<String>, known: &[String]) -> Result<HashMap<String, Whole>> {
        let asked = ids.iter().flat_map(|id| [id.clone(), format!("{id}^{{}}")]);
        let answers = self.run(hash, &["cat-file", "--batch-check=%(objectname) %(objecttype)"], lines(asked))?;
        let answers = answers.to_str_lossy();
        let answers = Vec::from_iter(answers.lines().map(|line| line.split_once(' ').unwrap_or_default()));
        let mut whole = HashMap::new();
        for (id, pair) in ids.iter().zip(answers.chunks_exact(2)).filter(|(_, pair)| pair[1].1 != "missing") {
            let commit = (pair[1].1 == "commit").then(|| pair[1].0.to_owned());
            whole.insert(id.clone(), Whole { kind: pair[0].1.to_owned(), commit });
        }
        let walked =
            Vec::from_iter(ids.iter().filter(|id| whole.get(*id).is_some_and(|it| it.kind != "blob")).cloned());
        if !walked.is_empty() && self.reachable(hash, &walked, known).is_err() {
            for (tried, id) in walked.into_iter().enumerate() {
                if tried >= TRIES || self.reachable(hash, std::slice::from_ref(&id), known).is_err() {
                    whole.remove(&id);
                }
            }
        }
        Ok(whole)
    }

    /// Runs `git log` on the commits that `tips` reach and `trusted` do not.
    pub fn log(&self, hash: HashKind, args: &[&str], tips: &[String], trusted: &[String]) -> Result<Vec<u8>> {
        let revisions = tips.iter().cloned().chain(trusted.iter().map(|id| format!("^{id}")));
        let start = "log --ignore-missing --stdin --topo-order --reverse --root --no-ext-diff --no-textconv";
        let args = Vec::from_iter(start.split(' ').chain(args.iter().copied()));
        if tips.is_empty() { Ok(Vec::new()) } else { self.run(hash, &args, lines(revisions)) }
    }

    /// The commits that `tips` reach and `trusted` do not, each after its parents.
    pub fn new_commits(&self, hash: HashKind, tips: &[String], trusted: &[String]) -> Result<Vec<Commit>> {
        let args = [
            "--format=%H %P",
            "--raw",
            "--no-abbrev",
            "--no-renames",
            "--ignore-submodules=none",
            "-c",
            "-r",
            "-t",
            "-z",
        ];
        let printed = self.log(hash, &args, tips, trusted)?;
        let (mut words, mut commits) = (printed.split(|byte| *byte == 0), Vec::<Commit>::new());
        while let Some(word) = words.next().map(<[u8]>::trim_ascii) {
            if word.starts_with(b":") {
                let touch = words.next().and_then(|path| parse_touch(word, path));
                let (touch, commit) =
                    touch.zip(commits.last_mut()).ok_or_else(|| anyhow::anyhow!("cannot read git's log"))?;
                commit.touches.extend(Some(touch).filter(|touch| touch.mode != 0o40000));
            } else if !word.is_empty() {
                let mut ids = word.split_str(" ").map(|id| id.to_str_lossy().into_owned());
                let id = ids.next().unwrap_or_default();
                commits.push(Commit { id, parents: ids.collect(), touches: Vec::new() });
            }
        }
        Ok(commits)
    }

    /// Those of `tips` that `commit` is or descends from.
    pub fn merged(&self, hash: HashKind, tips: &[String], commit: &str) -> Result<Vec<String>> {
        let beyond = self.log(hash, &["--format=%H"], tips, &[commit.to_owned()])?;
        let beyond: BTreeSet<&[u8]> = beyond.lines().collect();
        Ok(tips.iter().filter(|tip| !beyond.contains(tip.as_bytes())).cloned().collect())
    }

    /// The mode and id of each of `paths` that `commit` has.
    pub fn files_at(&self, hash: HashKind, commit: &str, paths: &[&Name]) -> Result<BTreeMap<Name, (u32, String)>> {
        // So many would not fit on a command line, and the whole tree is listed instead.
        let named = paths.iter().filter(|_| paths.len() < 200).map(|path| (*path).clone());
        let args = ["ls-tree", "-r", "-z", "--full-tree", commit, "--"].map(Name::of).into_iter().chain(named);
        let row = |line: &[u8]| {
            let (fields, path) = line.split_once_str("\t")?;
            let [mode, _, id] = *Vec::from_iter(fields.to_str().ok()?.split(' ')) else { return None };
            Some((Name::from_bytes(path), (u32::from_str_radix(mode, 8).ok()?, id.to_owned())))
        };
        Ok(self.run(hash, &Vec::from_iter(args), empty())?.split(|byte| *byte == 0).filter_map(row).collect())
    }

    /// Those of the blobs `ids` that are no larger than a text file, and whose id and content pass `test`.
    pub fn blobs_where(
        &self,
        hash: HashKind,
        ids: &[&String],
        mut test: impl FnMut(&str, &[u8]) -> bool,
    ) -> Result<Ids> {
        let mut found = Ids::new();
        if ids.is_empty() {
            return Ok(found);
        }
        let sizes = self.run(hash, &["cat-file", "--batch-check"], lines(ids))?;
        let row = |line: &[u8]| {
            let [id, "blob", size] = *Vec::from_iter(line.to_str().ok()?.split(' ')) else { return None };
            Some((id.to_owned(), size.parse::<u64>().ok().filter(|size| *size <= MAX_TEXT_BYTES)? as usize))
        };
        for batch in Vec::from_iter(sizes.lines().filter_map(row)).chunks(128) {
            let output = self.run(hash, &["cat-file", "--batch"], lines(batch.iter().map(|(id, _)| id.clone())))?;
            let mut rest = &output[..];
            for (id, size) in batch {
                let parts = rest.split_once_str("\n").and_then(|(_, body)| body.get(..*size).zip(body.get(size + 1..)));
                let (content, after) = parts.ok_or_else(|| anyhow::anyhow!("cannot read the blob {id}"))?;
                found.extend(test(id, content).then(|| id.clone()));
                rest = after;
            }
        }
        Ok(found)
    }

    /// The paths that differ between two commits, as `to` has them.
    pub fn difference(&self, hash: HashKind, from: &str, to: &str) -> Result<Vec<Touch>> {
        let args = ["diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", from, to];
        let printed = self.run(hash, &args, empty())?;
        let words = Vec::from_iter(printed.split(|byte| *byte == 0));
        Ok(words.chunks_exact(2).filter_map(|pair| parse_touch(pair[0], pair[1])).collect())
    }

    pub fn blob(&self, hash: HashKind, id: &str) -> Result<Vec<u8>> {
        self.run(hash, &["cat-file", "blob", id], empty())
    }
}
