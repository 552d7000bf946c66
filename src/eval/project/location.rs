//! The one path at which the set-up, the agent and every check of a run have the project.
//!
//! Tools write that path into scripts, commits and archives, so no other would give the same verdict.

use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::host::machine::Machine;
use crate::host::text::shown;
use crate::host::tree::if_present;
use crate::plan::{FIXTURE_PATH, fresh_project, is_project_name, project_home, projects_folder};

#[derive(Debug, Clone)]
pub enum Location {
    /// Each jail has a folder of its own mounted there.
    Mounted(PathBuf),
    /// The jail cannot remap paths, so the folders take turns to lie there on the host.
    Real(PathBuf),
}

impl Location {
    pub fn for_new_run(machine: &Machine, remaps_paths: bool) -> Result<Location> {
        Ok(if remaps_paths { Location::Mounted(FIXTURE_PATH.into()) } else { Location::Real(fresh_project(machine)?) })
    }

    /// For a run whose agent had the project at `path`, perhaps on another machine or backend.
    pub fn of_run(machine: &Machine, remaps_paths: bool, path: &Path) -> Result<Location> {
        let is_project = path.is_absolute() && path.file_name().is_some_and(is_project_name);
        ensure!(is_project || path == Path::new(FIXTURE_PATH), "{} is no project of brig's", shown(path));
        if remaps_paths {
            return Ok(Location::Mounted(path.to_owned()));
        }
        ensure!(
            path.parent() == Some(&projects_folder(machine)),
            "the agent had the project at {}, and here no check can have it there without the namespaces backend; \
             run the checks with that or where the agent ran, or give a new --out to run the agent again",
            path.display()
        );
        Ok(Location::Real(path.to_owned()))
    }

    pub fn path(&self) -> &Path {
        let (Location::Mounted(path) | Location::Real(path)) = self;
        path
    }

    /// Whether other runs have the same path, and so can share a set-up.
    pub fn is_shared(&self) -> bool {
        self.path() == Path::new(FIXTURE_PATH)
    }

    /// Waits for any other command that checks this run, or a copy of it.
    pub fn lock(&self) -> Result<Option<std::fs::File>> {
        let Location::Real(path) = self else { return Ok(None) };
        crate::launch::make_projects_folder(path.parent().unwrap_or(path))?;
        Ok(Some(crate::host::files::lock(&path.with_extension("lock"))?))
    }
}

/// A project folder and its HOME that have made way for others. They move back when this is dropped.
#[derive(Default)]
pub struct SetAside {
    moved: Vec<(PathBuf, PathBuf)>,
}

impl SetAside {
    /// Moves whatever is at `project` to the free path `aside`.
    pub fn new(project: &Path, aside: &Path) -> io::Result<SetAside> {
        let mut set_aside = SetAside::default();
        for (from, to) in [(project.to_owned(), aside.to_owned()), (project_home(project), project_home(aside))] {
            if if_present(std::fs::rename(&from, &to))?.is_some() {
                set_aside.moved.push((from, to));
            }
        }
        Ok(set_aside)
    }
}

impl Drop for SetAside {
    fn drop(&mut self) {
        for (from, to) in &self.moved {
            let _ = std::fs::rename(to, from);
        }
    }
}
