//! What a plan tells an agent's folder about a launch, and what it gets back.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use brig_sandbox::Backend;
use serde_json::{Map, Value};

use crate::config::{ApiName, Config, McpServer};
use crate::host::machine::Machine;
use crate::workspace::BranchFiles;

/// What may be told of the host's login to the model: all but the secret.
#[derive(Debug, Clone, Default)]
pub struct LoginFacts {
    pub api: ApiName,
    pub kind: &'static str,
    /// The upstream's scheme, host and port.
    pub address: String,
    /// It is the vendor's own API, and not a gateway.
    pub is_official: bool,
    pub is_subscription: bool,
    /// The oracle's model, unless the config names one, where that is not the usual one on Anthropic's API.
    pub small_model: Option<String>,
    /// The agent expects its placeholder in this variable, or in a file like this one.
    pub variable: Option<&'static str>,
    pub file: Option<Value>,
}

/// The host's program that renews an expired login, and its PATH. No jail may be able to change either.
#[derive(Debug)]
pub struct Renewal {
    pub program: PathBuf,
    pub path: Vec<PathBuf>,
}

/// The jail's own folders, as it sees them.
#[derive(Debug, Clone)]
pub struct Places {
    pub home: PathBuf,
    /// Holds the files that brig hands to the jail.
    pub run: PathBuf,
    pub tmp: PathBuf,
}

/// How the agent is to reach the model. The texts are marks, for which the launch puts the values.
pub struct ModelAccess {
    /// Absent if the model is a script.
    pub login: Option<LoginFacts>,
    pub placeholder: String,
    /// The placeholder's last 20 characters.
    pub placeholder_end: String,
    /// The broker's address, unless it answers under the API's own name.
    pub address: Option<String>,
    /// A script is played or recorded, so the agent should ask for nothing but its own turns.
    pub keeps_step: bool,
}

pub struct Situation<'a> {
    pub machine: &'a Machine,
    pub config: &'a Config,
    pub backend: Backend,
    pub places: &'a Places,
    pub home_on_host: &'a Path,
    /// The work folder on the host, and where the jail has it.
    pub workspace: &'a Path,
    pub cwd: &'a Path,
    /// The way from there to the folder in which the agent starts.
    pub subfolder: &'a Path,
    /// Under `--branch`, what the jail has there in place of the user's files.
    pub branch: Option<&'a BranchFiles>,
    /// brig makes the work folder for this session.
    pub is_fresh: bool,
    /// The jail cannot change it.
    pub is_read_only: bool,
    /// brig drives the agent through its protocol.
    pub is_scripted: bool,
    pub resumes: bool,
    /// The one to resume, where several are kept.
    pub conversation: Option<String>,
    /// What the user chose in earlier sessions. Absent unless the agent's state is kept.
    pub choices: Option<Map<String, Value>>,
    /// With one, the agent runs headless.
    pub prompt: Option<&'a str>,
    pub args: &'a [String],
    pub model: ModelAccess,
    /// The jail has brig itself here, if the config asks for its hooks or the gate.
    pub brig: Option<PathBuf>,
    /// The gate, as an entry in a list of MCP servers.
    pub gate: Option<McpServer>,
    pub plugins: Vec<PathBuf>,
    /// What the agent is told of its jail.
    pub briefing: Option<String>,
    /// The names of the jail's variables, but for those that the agent's folder sets.
    pub variables: Vec<String>,
    /// Whether the work folder has, or will have, something at this path in it.
    pub has: &'a dyn Fn(&Path) -> bool,
    /// Reads a file of the user's, unless it is hidden or an agent's link leads to it. The branch's version comes first.
    pub read: &'a dyn Fn(&Path) -> Result<String>,
}

impl Situation<'_> {
    pub fn is_headless(&self) -> bool {
        self.is_scripted || self.prompt.is_some()
    }
}

#[derive(Debug, Default)]
pub struct Setup {
    pub args: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// By their paths in the jail.
    pub files: BTreeMap<PathBuf, String>,
    /// For a fresh work folder, by their paths in it.
    pub project_files: Vec<(PathBuf, String)>,
    /// Folders to copy and links to make, each with its place on the host.
    pub copies: Vec<(PathBuf, PathBuf)>,
    pub links: Vec<(PathBuf, PathBuf)>,
    /// The host's folders that it must be able to read.
    pub grants: Vec<PathBuf>,
    /// What it would load unasked, by its path in the folder where it starts or in any above.
    pub hidden: Vec<&'static str>,
    pub notes: Vec<String>,
    /// As `notes`, but said only once for each folder.
    pub hints: Vec<String>,
}
