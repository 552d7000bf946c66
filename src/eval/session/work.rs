//! What an agent did to its work folder, whichever kind that is: a list of files, a patch, and a copy for the checks.

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;

use super::snapshot::Snapshot;
use crate::eval::project::{Changes, Fixture, Folder, copy_tree, fill_in};
use crate::host::files::remove_tree;
use crate::host::tree::Tree;
use crate::launch::{make_project, with_held};
use crate::plan::{Plan, fresh_project};
use crate::workspace::Conclusion;

pub enum Work {
    /// A folder on top of a fixture's files.
    OnFixture { folder: Folder, base: Tree },
    /// A folder that the jail writes directly. `fresh` is there if brig made it, and so is `before` if a patch is wanted.
    Direct { snapshot: Snapshot, fresh: Option<Tree>, before: Option<Tree> },
    /// A private copy of the user's folder. If its changes are held, `view` will show them.
    Copied { view: Option<PathBuf> },
}

/// What [`Work::survey`] found.
#[derive(Default)]
pub struct Survey<'a> {
    /// `None` if there was no time, or no way, to look.
    pub changed: Option<Vec<PathBuf>>,
    /// What turns a new folder on the same fixture, or an empty one, into the result.
    pub changes: Option<std::io::Result<Changes<'a>>>,
}

fn before_folder(plan: &Plan) -> PathBuf {
    plan.record.dir.join("before")
}

impl Work {
    /// Call it when the folder is ready and the agent has not started.
    pub fn begin(plan: &Plan, on_fixture: Option<(&Fixture, Folder)>, wants_result: bool) -> Result<Work> {
        if let Some((fixture, folder)) = on_fixture {
            return Ok(Work::OnFixture { folder, base: Tree::at(&fixture.files())? });
        }
        if plan.layout.is_some() {
            return Ok(Work::Copied { view: plan.config.review.then(|| fresh_project(&plan.machine)).transpose()? });
        }
        let workspace = &plan.record.facts.workspace;
        let fresh = (plan.is_fresh && wants_result).then(|| Tree::at(workspace)).transpose()?;
        let copy = |fresh: &Tree| {
            let before = Tree::create(&before_folder(plan))?;
            copy_tree(fresh, &before, Path::new(""), |path, _| path != Path::new(".git")).map(|()| before)
        };
        let is_lent = plan.backend == brig_sandbox::Backend::Landlock && nix::unistd::geteuid().is_root();
        Ok(Work::Direct {
            snapshot: Snapshot::take(workspace, is_lent),
            before: fresh.as_ref().map(copy).transpose()?,
            fresh,
        })
    }

    pub fn discard(self) {
        if let Work::OnFixture { folder, .. } = self {
            folder.remove();
        }
    }

    /// Where the files will be as the agent left them.
    pub fn shown_at<'a>(&'a self, plan: &'a Plan) -> &'a Path {
        if let Work::Copied { view: Some(view) } = self { view } else { &plan.record.facts.workspace }
    }

    /// Call it once the jail has ended.
    pub fn survey(&self, plan: &Plan, conclusion: Option<&Conclusion>, deadline: Option<Instant>) -> Survey<'_> {
        match self {
            Work::OnFixture { folder, base } => {
                let changes = Changes::between(Some(base), &folder.tree, folder.lower.is_some(), deadline);
                let changed =
                    changes.as_ref().ok().map(|changes| changes.of_files().map(|it| it.path.clone()).collect());
                Survey { changed, changes: Some(changes) }
            }
            Work::Direct { snapshot, fresh, .. } => Survey {
                changed: snapshot.changed_since(&plan.record.facts.workspace, deadline),
                changes: fresh.as_ref().map(|fresh| Changes::between(None, fresh, false, deadline)),
            },
            Work::Copied { .. } => Survey { changed: conclusion.map(|it| it.changed.clone()), changes: None },
        }
    }

    /// Writes nothing for a folder of the user's that has the changes already.
    pub fn write_patch(&self, plan: &Plan, survey: &Survey<'_>, path: &Path) -> Result<()> {
        let write = |changes: &Changes<'_>| {
            let mut file = BufWriter::new(File::create(path)?);
            changes.write_patch(&mut file).and_then(|()| file.flush())
        };
        match (self, &survey.changes) {
            (Work::OnFixture { .. }, Some(Ok(changes))) => write(changes)?,
            (Work::Direct { fresh: Some(fresh), before, .. }, _) => {
                write(&Changes::between(before.as_ref(), fresh, false, None)?)?
            }
            (Work::Copied { view: Some(_) }, _) => {
                std::fs::write(path, with_held(&plan.machine, &plan.record, |held| held.patch())?)?
            }
            _ => {}
        }
        Ok(())
    }

    /// Leaves at [`Work::shown_at`] a folder that reads as the agent left it.
    pub fn end(&self, plan: &Plan, changed: &[PathBuf]) -> Result<()> {
        match self {
            Work::OnFixture { folder, base } => {
                folder.tidy(plan.agent.config_folder());
                Ok(folder.lower.iter().try_for_each(|_| fill_in(&folder.tree, base, true, &HashSet::new()))?)
            }
            Work::Direct { before: Some(_), .. } => Ok(remove_tree(&before_folder(plan))?),
            Work::Copied { view: Some(view) } => {
                make_project(view)?;
                let view = Tree::at(view)?;
                with_held(&plan.machine, &plan.record, |held| held.export(&view))?;
                // A folder that lost a file cannot be a link to the original.
                changed.iter().for_each(|path| drop(view.make_place(path)));
                let removed = changed.iter().map(PathBuf::as_path).collect();
                Ok(fill_in(&view, &Tree::at(&plan.record.facts.workspace)?, false, &removed)?)
            }
            _ => Ok(()),
        }
    }
}
