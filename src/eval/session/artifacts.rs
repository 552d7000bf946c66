//! The files of a run in a batch's output, beside its transcript.

use std::io;
use std::path::Path;

use crate::eval::project::walk;
use crate::host::node::{Kind, Node};
use crate::host::tree::Tree;
use crate::plan::Plan;

pub const PATCH: &str = "patch.diff";
pub const ARCHIVE: &str = "changes.tar.gz";
pub const SETUP_LOG: &str = "setup.txt";
const AGENT_LOG: &str = "agent-log";
const TMP: &str = "tmp";
/// For each of those two folders, in files and in bytes.
const LIMIT: (usize, u64) = (10_000, 256 << 20);

/// Copies plain files only, since whatever uploads the output would follow a link. Returns how many did not fit.
fn copy_files(from: &Tree, top: &Path, to: &Path, is_wanted: impl Fn(&Path) -> bool) -> io::Result<usize> {
    let ((mut files, mut bytes), mut left_out) = (LIMIT, 0);
    let mut copy = |path: &Path, node: &Node| {
        if files == 0 || node.size > bytes {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        (files, bytes) = (files - 1, bytes - node.size);
        let (mut source, copy) = (from.place(path)?.open()?, to.join(path.strip_prefix(top).unwrap_or(path)));
        std::fs::create_dir_all(copy.parent().unwrap_or(to))?;
        io::copy(&mut source, &mut std::fs::File::create(copy)?)
    };
    walk(from, top, |path, node| {
        if is_wanted(path) && node.kind == Kind::File && copy(path, node).is_err() {
            left_out += 1;
        }
        Ok(is_wanted(path) && node.mode & 0o500 == 0o500)
    })?;
    Ok(left_out)
}

/// Keeps the agent's own log and its /tmp in `run`, and returns a warning for each that is not whole.
pub fn keep(plan: &Plan, agent_log: Option<&Path>, run: &Path) -> Vec<String> {
    let logs = plan.record.facts.home.as_ref().zip(agent_log).and_then(|(home, log)| {
        let (home, folder) = (Tree::at(home).ok()?, log.parent()?.strip_prefix(home).ok()?);
        home.kind(folder)?;
        Some((AGENT_LOG, copy_files(&home, folder, &run.join(AGENT_LOG), |_| true)))
    });
    let tmp = plan.kept_tmp().map(|tmp| {
        let is_mount_point =
            |path: &Path| plan.policy.grants.iter().any(|grant| grant.path == plan.places.tmp.join(path));
        let is_wanted = |path: &Path| !plan.agent.is_own_temporary(path) && !is_mount_point(path);
        (TMP, Tree::at(&tmp).and_then(|tmp| copy_files(&tmp, Path::new(""), &run.join(TMP), is_wanted)))
    });
    let warning = |(name, copied): (&str, io::Result<usize>)| match copied {
        Ok(0) => None,
        Ok(left_out) => Some(format!(
            "the run's `{name}` lacks {left_out} of its files; it keeps at most {} that can be read, and {} MiB",
            LIMIT.0,
            LIMIT.1 >> 20
        )),
        Err(error) => Some(format!("the run's `{name}` is not whole: {error}")),
    };
    logs.into_iter().chain(tmp).filter_map(warning).collect()
}
