//! A digest of all that a run is given, which tells whether a finished run still stands.

use std::collections::{HashMap, HashSet};
use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::config::{Config, DEFAULT_ORACLE_MODEL, ENV_FILE, without_unset};
use crate::eval::digest::Digest;

/// The sections of a config, each with the keys that count even when they are empty or false. Stored digests have
/// these, so the list never changes. Any other key counts only once it is set, and adding one redoes no run.
const ALWAYS_COUNTED: [(&str, &str); 9] = [
    ("", "tools additional_tools disallowed_tools review from_project"),
    ("/hooks", "format status_line"),
    ("/user", "messages"),
    ("/project", "skills plugins git_init git_commit"),
    ("/sdk", "plugins setting_sources"),
    ("/sandbox", "enabled pass_env credentials"),
    ("/sandbox/filesystem", "allow_read allow_write deny_read deny_write allow_sockets allow_devices"),
    ("/sandbox/network", "allowed_domains allow_local_binding host_ports publish"),
    ("/sandbox/limits", ""),
];

fn settings_of(config: &Config) -> Value {
    let mut settings = without_unset(config, 4);
    for (section, counted) in ALWAYS_COUNTED {
        let Some(Value::Object(keys)) = settings.pointer_mut(section) else { continue };
        let is_empty = |value: &Value| *value == false || value.as_array().is_some_and(Vec::is_empty);
        keys.retain(|key, value| !is_empty(value) || counted.split(' ').any(|name| name == key));
    }
    let rules = &config.sandbox.filesystem;
    if !rules.is_env_rule_default && rules.deny_write.iter().any(|path| path == Path::new(ENV_FILE)) {
        settings["denies_new_env_file"] = true.into();
    }
    settings
}

/// What a run is given. The checks count apart, since they can run again without the agent.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Inputs {
    pub of_agent: String,
    /// Empty without checks.
    pub of_checks: String,
    /// A check runs a command, and so needs the run's files.
    pub needs_files: bool,
    pub fixture: Option<PathBuf>,
    /// If its installation tells it.
    pub agent_version: Option<String>,
}

/// How a folder reaches a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Use {
    /// Through its links, and without its evals.
    Handed,
    /// With its links and modes.
    Fixture,
    Check,
}

pub struct Fingerprints<'a> {
    /// Paths count from here, so that a suite can be moved.
    folder: String,
    /// What no agent is given, though it may lie in a skill's folder.
    hidden: HashSet<&'a Path>,
    contents: HashMap<(PathBuf, Use), String>,
}

impl<'a> Fingerprints<'a> {
    pub fn new(folder: &Path, hidden: &'a [PathBuf]) -> Fingerprints<'a> {
        let hidden = hidden.iter().map(PathBuf::as_path).collect();
        Fingerprints { folder: format!("\"{}/", folder.display()), hidden, contents: HashMap::new() }
    }

    /// Makes it read files anew. A fixture is not read again, as its runs share one copy.
    pub fn forget(&mut self) {
        self.contents.retain(|(_, how), _| *how == Use::Fixture);
    }

    /// Covers the resolved config, the files and folders that it names, and the work folder's path.
    pub fn of_config(&mut self, mut config: Config, workdir: Option<&Path>) -> Inputs {
        let files = String::from_iter(config.check_files().map(|path| self.of_contents(path, Use::Check)));
        let checks = std::mem::take(&mut config.checks);
        let of_checks = serde_json::json!(checks).to_string().replace(&self.folder, "\"") + &files;

        let gate = Vec::from_iter(config.gate.iter().flat_map(crate::gate::files));
        let project = config.project.iter();
        let project =
            project.flat_map(|project| project.skills.iter().chain(&project.plugins).chain(&project.claude_dir));
        let named = config.brief.iter().chain(&gate).chain(project).chain(config.sdk.plugins.iter().map(|it| &it.path));
        let mut contents = String::from_iter(named.map(|path| self.of_contents(path, Use::Handed)));
        contents.extend(config.fixture_folder().map(|path| self.of_contents(path, Use::Fixture)));
        // Stored digests have this default spelled out.
        config.user.oracle_model.get_or_insert_with(|| DEFAULT_ORACLE_MODEL.into());
        let settings = format!("{} {workdir:?}", settings_of(&config)).replace(&self.folder, "\"");
        Inputs {
            of_agent: Digest::of(&(settings + &contents)),
            of_checks: if checks.is_empty() { String::new() } else { Digest::of(&of_checks) },
            needs_files: checks.iter().any(|check| check.run.is_some()),
            fixture: config.fixture_folder().map(Path::to_owned),
            agent_version: None,
        }
    }

    pub fn with_script(&mut self, of_config: &Inputs, script: Option<&Path>) -> Inputs {
        let script = script.map(|script| self.of_contents(script, Use::Handed)).unwrap_or_default();
        Inputs { of_agent: Digest::of(&(script + &of_config.of_agent)), ..of_config.clone() }
    }

    /// The names and bytes of the files at or below `path`.
    fn of_contents(&mut self, path: &Path, how: Use) -> String {
        let key = (path.to_owned(), how);
        if let Some(known) = self.contents.get(&key) {
            return known.clone();
        }
        let (root, mut digest) = (path.canonicalize().unwrap_or_default(), Digest::new());
        let is_left_out = |path: &Path| match how {
            Use::Handed => self.hidden.contains(path) || crate::launch::is_eval(path),
            Use::Fixture => self.hidden.contains(path) || super::output::holds_runs(path),
            Use::Check => false,
        };
        let walk = walkdir::WalkDir::new(&root).follow_links(how != Use::Fixture).sort_by_file_name().into_iter();
        let walk = walk.filter_entry(|it| it.depth() == 0 || it.file_name() != ".git" && !is_left_out(it.path()));
        for entry in walk.flatten().filter(|entry| entry.file_type().is_file() || entry.file_type().is_symlink()) {
            digest.add(format!("\0{:?}\0", entry.path().strip_prefix(&root)));
            if how != Use::Handed {
                digest.add([u8::from(entry.metadata().is_ok_and(|meta| meta.mode() & 0o100 != 0))]);
            }
            add_content(&mut digest, &entry);
        }
        self.contents.entry(key).or_insert(digest.hex()).clone()
    }
}

fn add_content(digest: &mut Digest, entry: &walkdir::DirEntry) {
    if entry.file_type().is_symlink() {
        return digest.add(entry.path().read_link().unwrap_or_default().as_os_str().as_encoded_bytes());
    }
    let (Ok(mut file), mut buffer) = (std::fs::File::open(entry.path()), [0; 16 << 10]) else { return };
    while let Ok(length @ 1..) = file.read(&mut buffer) {
        digest.add(&buffer[..length]);
    }
}
