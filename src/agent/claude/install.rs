//! What Claude Code needs around it.

use std::io::Read;
use std::path::{Path, PathBuf};

/// The folder of code that the program at the path `real` loads, if it is a script of an npm package and not the native program.
pub fn package(real: &Path) -> Option<PathBuf> {
    let mut start = [0; 2];
    std::fs::File::open(real).and_then(|mut file| file.read_exact(&mut start)).ok().filter(|()| start == *b"#!")?;
    let scope = real.ancestors().find(|folder| folder.ends_with("node_modules/@anthropic-ai"));
    scope
        .map(Path::to_owned)
        .or_else(|| Some(real.with_file_name("node_modules")).filter(|modules| modules.join("@anthropic-ai").is_dir()))
}
