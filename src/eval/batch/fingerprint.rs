//! A digest of all that a run is given, which tells whether a finished run still stands.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::path::{Path, PathBuf};

use ring::digest::{Context, SHA256};

use crate::config::{Config, without_unset};

pub struct Fingerprints<'a> {
    /// Paths count from here, so that a suite can be moved.
    folder: String,
    /// What no run is given, though it may lie in a skill's folder.
    hidden: HashSet<&'a Path>,
    contents: HashMap<PathBuf, String>,
}

fn hex(digest: Context) -> String {
    digest.finish().as_ref()[..16].iter().map(|byte| format!("{byte:02x}")).collect()
}

pub fn of_text(text: &str) -> String {
    let mut digest = Context::new(&SHA256);
    digest.update(text.as_bytes());
    hex(digest)
}

impl<'a> Fingerprints<'a> {
    pub fn new(folder: &Path, hidden: &'a [PathBuf]) -> Fingerprints<'a> {
        let hidden = hidden.iter().map(PathBuf::as_path).collect();
        Fingerprints { folder: format!("\"{}/", folder.display()), hidden, contents: HashMap::new() }
    }

    /// Covers the resolved config, the files and folders that it names, and the work folder's path.
    pub fn of_config(&mut self, config: &Config, workdir: Option<&Path>) -> String {
        let gate = Vec::from_iter(config.gate.iter().flat_map(crate::gate::files));
        let project = config.project.iter();
        let project =
            project.flat_map(|project| project.skills.iter().chain(&project.plugins).chain(&project.claude_dir));
        let named = config.brief.iter().chain(&gate).chain(project).chain(config.sdk.plugins.iter().map(|it| &it.path));
        let contents = String::from_iter(named.map(|path| self.of_contents(path)));
        let settings = format!("{} {workdir:?}", without_unset(config, 4)).replace(&self.folder, "\"");
        of_text(&(settings + &contents))
    }

    pub fn with_script(&mut self, of_config: &str, script: Option<&Path>) -> String {
        of_text(&(script.map(|script| self.of_contents(script)).unwrap_or_default() + of_config))
    }

    /// The names and bytes of the files at or below `path`.
    fn of_contents(&mut self, path: &Path) -> String {
        if let Some(known) = self.contents.get(path) {
            return known.clone();
        }
        let (root, mut digest) = (path.canonicalize().unwrap_or_default(), Context::new(&SHA256));
        let walk = walkdir::WalkDir::new(&root).follow_links(true).sort_by_file_name().into_iter();
        let is_hidden =
            |path: &Path| path.ancestors().take_while(|above| *above != root).any(|above| self.hidden.contains(above));
        for entry in walk.filter_entry(|entry| entry.file_name() != ".git").flatten() {
            let file = Some(entry.path()).filter(|path| path.is_file() && !is_hidden(path));
            let Some(Ok(mut file)) = file.map(std::fs::File::open) else { continue };
            digest.update(format!("\0{:?}\0", entry.path().strip_prefix(&root)).as_bytes());
            let mut buffer = [0; 16 << 10];
            while let Ok(length @ 1..) = file.read(&mut buffer) {
                digest.update(&buffer[..length]);
            }
        }
        self.contents.entry(path.to_owned()).or_insert(hex(digest)).clone()
    }
}
