//! No jail at all: the same supervisor and messages, around a command with its user's full rights.

use std::path::Path;

use crate::error::{During, Result, Step};
use crate::supervisor::Walls;
use crate::{File, Policy, write_beneath};

pub(crate) struct NoWalls;

impl Walls for NoWalls {}

/// Writes the policy's files at their own paths, for a backend that remaps nothing.
pub(crate) fn write_files(policy: &Policy) -> Result<()> {
    let write = |file: &File| write_beneath(Path::new("/"), &file.path, &file.content).at(Step::Files, &file.path);
    policy.files.iter().try_for_each(write)
}
