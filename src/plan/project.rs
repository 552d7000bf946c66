//! Fresh work folders, and what the `project` section puts in a folder or hands to the agent.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use brig_sandbox::{Access, Grant};
use serde::Serialize;

use super::Draft;
use crate::host::machine::Machine;
use crate::host::paths::resolve;
use crate::store::Kind;

const PROJECT_ID_DIGITS: usize = 10;
/// After a project folder's name, that of the HOME that goes with it.
const PROJECT_HOME_ENDING: &str = "-home";

/// One step of readying the host.
#[derive(Debug, Clone, Serialize)]
#[serde(tag = "step", rename_all = "snake_case")]
pub enum Scaffold {
    /// The workspace. It is removed again if the launch fails.
    FreshFolder {
        path: PathBuf,
    },
    Folder {
        path: PathBuf,
    },
    /// A new file below `root`.
    File {
        root: PathBuf,
        path: PathBuf,
        content: String,
    },
    /// Follows links, so that the copy is whole and nothing in it leads back to the source.
    Copy {
        from: PathBuf,
        path: PathBuf,
    },
    /// Unless something has that name already.
    Link {
        path: PathBuf,
        target: PathBuf,
    },
    /// An empty file, unless there is one.
    Touch {
        path: PathBuf,
    },
    /// Empties a folder that an earlier jail wrote.
    Clear {
        path: PathBuf,
        except: Vec<&'static str>,
    },
    GitInit {
        path: PathBuf,
        commit: bool,
    },
}

impl Scaffold {
    pub fn path(&self) -> &Path {
        let (Scaffold::FreshFolder { path }
        | Scaffold::Folder { path }
        | Scaffold::File { path, .. }
        | Scaffold::Copy { path, .. }
        | Scaffold::Link { path, .. }
        | Scaffold::Touch { path }
        | Scaffold::Clear { path, .. }
        | Scaffold::GitInit { path, .. }) = self;
        path
    }
}

/// Holds the project folders of scripted sessions, and nothing else.
pub fn projects_folder(machine: &Machine) -> PathBuf {
    let temp =
        machine.var("TMPDIR").map(PathBuf::from).filter(|path| path.is_absolute()).unwrap_or_else(|| "/tmp".into());
    resolve(&temp).real.join(format!("brig-{}", nix::unistd::geteuid()))
}

/// A name there that is not taken.
pub fn fresh_project(machine: &Machine) -> Result<PathBuf> {
    Ok(projects_folder(machine).join(format!("project-{}", crate::host::random::hex(PROJECT_ID_DIGITS)?)))
}

/// Whether this names a project folder, or the HOME that goes with one.
pub fn is_project_name(name: &OsStr) -> bool {
    let id = name.to_str().and_then(|name| name.strip_prefix("project-"));
    id.is_some_and(|id| id.trim_end_matches(PROJECT_HOME_ENDING).bytes().all(|byte| byte.is_ascii_hexdigit()))
}

/// The HOME that goes with a project folder.
pub fn project_home(project: &Path) -> PathBuf {
    let mut path = project.as_os_str().to_owned();
    path.push(PROJECT_HOME_ENDING);
    path.into()
}

pub fn fresh_folder(machine: &Machine, kind: Kind, profile: &str) -> Result<PathBuf> {
    Ok(match kind {
        Kind::Session => fresh_project(machine)?,
        _ => resolve(&machine.data_dir()).real.join("work").join(format!("{profile}-{}", crate::host::random::hex(6)?)),
    })
}

impl Draft {
    /// Adds `project.files`, over the agent's own `files`, and the repository.
    pub(super) fn add_project(&mut self, files: Vec<(PathBuf, String)>) -> Result<()> {
        if self.config.has_fixture() {
            return Ok(());
        }
        let (workspace, project) =
            (self.record.facts.workspace.clone(), self.config.project.clone().unwrap_or_default());
        let mut files = indexmap::IndexMap::<PathBuf, String>::from_iter(files);
        files.extend(project.clean_files().map(|(path, content)| (path, content.clone())));
        ensure!(
            !self.config.review || files.is_empty() && !project.git_init,
            "`project.files` and `project.git_init` would change the folder, which review leaves untouched; remove them, or leave review off"
        );
        for (path, content) in files {
            let path = workspace.join(path);
            ensure!(
                self.is_fresh || path.symlink_metadata().is_err() && resolve(&path).links.is_empty(),
                "`project.files` would replace {}, or write through a link to it; remove the key or the file",
                path.display()
            );
            self.scaffold.push(Scaffold::File { root: workspace.clone(), path, content });
        }
        if project.git_init && workspace.join(".git").symlink_metadata().is_err() {
            self.scaffold.push(Scaffold::GitInit { path: workspace, commit: project.git_commit });
        }
        Ok(())
    }

    /// Hands each plugin to the jail as a read-only copy, and returns where they are.
    pub(super) fn add_plugins(&mut self) -> Vec<PathBuf> {
        let of_project = self.config.project.iter().flat_map(|project| &project.plugins);
        let sources: indexmap::IndexSet<&PathBuf> =
            of_project.chain(self.config.sdk.plugins.iter().map(|plugin| &plugin.path)).collect();
        let copies = self.record.dir.join("plugins");
        let inside =
            if self.backend.capabilities().remaps_paths { self.places.run.join("plugins") } else { copies.clone() };
        if !sources.is_empty() {
            self.policy.grants.push(Grant {
                path: inside.clone(),
                access: Access::Read,
                source: Some(copies.clone()).filter(|copies| *copies != inside),
            });
        }
        let place = |(index, from): (usize, &PathBuf)| {
            let name = Path::new(&index.to_string()).join(from.file_name().unwrap_or_default());
            self.scaffold.push(Scaffold::Copy { from: from.clone(), path: copies.join(&name) });
            inside.join(name)
        };
        sources.into_iter().enumerate().map(place).collect()
    }
}
