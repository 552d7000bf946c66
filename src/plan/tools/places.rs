//! Where a folder of the table lies on this machine.

use std::path::{Path, PathBuf};

use super::table::XDG;
use crate::host::machine::Machine;
use crate::host::paths::{real, tidy};

/// One setting as the user wrote it, with its keys joined by dots.
pub type Values = Vec<(String, String)>;

fn variable<'a>(machine: &'a Machine, name: &str) -> Option<&'a str> {
    machine.var(name).or_else(|| machine.var(&name.to_lowercase()))
}

/// The name in a place such as `$NAME/below`, and the rest.
pub fn named(place: &str) -> Option<(&str, &str)> {
    place.strip_prefix('$').map(|rest| rest.split_once('/').unwrap_or((rest, "")))
}

/// The first of `places` that is set to an absolute path. Of a list of paths, the first counts.
pub fn find(machine: &Machine, settings: &Values, places: &[&str]) -> Option<PathBuf> {
    let setting = |name: &str| settings.iter().rfind(|(key, _)| key == name).map(|(_, value)| value.as_str());
    let of_place = |place: &&str| {
        if let Some(program) = place.strip_prefix('@') {
            return Some(real(&machine.which(program)?).parent()?.parent()?.to_owned());
        }
        let Some((name, below)) = named(place) else { return Some(machine.absolute(Path::new(place), Path::new(""))) };
        let given = variable(machine, name).or_else(|| setting(name)).and_then(|list| list.split([':', ',']).next());
        let given = given.map(|path| machine.absolute(Path::new(path), Path::new(""))).filter(|it| it.is_absolute());
        let usual = || XDG.iter().find(|(variable, _)| *variable == name).map(|(_, folder)| machine.home.join(folder));
        Some(tidy(&given.or_else(usual)?.join(below)))
    };
    places.iter().find_map(of_place)
}

/// Where a tool looks in a HOME at `home` when nothing has moved the folder.
pub fn usual(home: &Path, places: &[&str]) -> Option<PathBuf> {
    find(&Machine { env: Default::default(), home: home.to_owned(), cwd: PathBuf::new() }, &Values::new(), places)
}

pub fn entries(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    std::fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

/// The paths below `top` that exist and fit `pattern`, whose names may end in `*`.
pub fn expand(top: &Path, pattern: &str) -> Vec<PathBuf> {
    let step = |found: Vec<PathBuf>, part: &str| match part.strip_suffix('*') {
        Some(start) => {
            let fits = |path: &PathBuf| {
                path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(start.as_bytes()))
            };
            found.iter().flat_map(|folder| entries(folder)).filter(fits).collect()
        }
        None => found.into_iter().map(|folder| folder.join(part)).collect(),
    };
    let mut found = pattern.split('/').filter(|part| !part.is_empty()).fold(vec![top.to_owned()], step);
    found.retain(|path| path.exists());
    found.sort();
    found
}
