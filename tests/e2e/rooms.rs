//! The direction of imports, as docs/architecture.md shows it.

use std::path::{Path, PathBuf};

/// A room imports only from the rows below its own.
const ROWS: [&str; 9] =
    ["cli", "eval hooks", "launch", "plan", "agent gate", "model", "net workspace", "config store", "host"];

fn row_of(room: &str) -> Option<usize> {
    ROWS.iter().position(|row| row.split(' ').any(|name| name == room))
}

fn files_in(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| files_in(&entry.unwrap().path())).collect(),
        Err(_) => vec![path.to_owned()],
    }
}

#[test]
fn imports_point_down() {
    let src = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let (mut imports, mut faults) = (0, Vec::new());
    for file in files_in(&src).iter().filter(|file| file.extension().is_some_and(|end| end == "rs")) {
        let inner = file.strip_prefix(&src).unwrap();
        let room = inner.iter().next().unwrap().to_str().unwrap();
        if ["lib.rs", "main.rs"].contains(&room) {
            continue;
        }
        let row = row_of(room).unwrap_or_else(|| panic!("{} is in no room", inner.display()));
        let code = std::fs::read_to_string(file).unwrap();
        for path in code
            .lines()
            .filter(|line| !line.trim_start().starts_with("//"))
            .flat_map(|line| line.split("crate::").skip(1))
        {
            let other = path.split(|c: char| !c.is_alphanumeric()).next().unwrap();
            imports += 1;
            if other != room && row_of(other).is_none_or(|other| other <= row) {
                faults.push(format!("{}: crate::{path}", inner.display()));
            }
        }
    }
    assert!(imports > 100 && faults.is_empty(), "{faults:#?}");
}
