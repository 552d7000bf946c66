//! The keys under `sandbox`. Their doc comments are the descriptions in `brig schema`.

use std::num::NonZeroU32;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Size;
use super::hosts::{Ports, Published, RequestPattern, Rule};

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Sandbox {
    /// `false` runs with no jail at all.
    pub enabled: bool,
    /// Variables that are handed in from the host.
    pub pass_env: Vec<String>,
    pub filesystem: Filesystem,
    pub network: Network,
    pub credentials: Vec<Credential>,
    pub limits: Limits,
    /// A name under which package caches are kept between sessions.
    pub cache: Option<String>,
}

impl Default for Sandbox {
    fn default() -> Sandbox {
        let (filesystem, network, limits) = Default::default();
        Sandbox {
            enabled: true,
            pass_env: Vec::new(),
            filesystem,
            network,
            credentials: Vec::new(),
            limits,
            cache: None,
        }
    }
}

/// Relative paths are taken from the work folder, and `~` is the real HOME.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Filesystem {
    pub allow_read: Vec<PathBuf>,
    pub allow_write: Vec<PathBuf>,
    /// Paths and patterns. Wins over every grant.
    pub deny_read: Vec<PathBuf>,
    /// Wins over every grant.
    pub deny_write: Vec<PathBuf>,
    /// `deny_write` has `.env` only because every session does, and no file or flag asked for it.
    #[serde(skip)]
    pub is_env_rule_default: bool,
    /// Paths and patterns whose changes are held, like those to the files that run by themselves.
    pub protect: Vec<PathBuf>,
    /// The host's Unix sockets that the jail may connect to.
    pub allow_sockets: Vec<PathBuf>,
    pub allow_devices: Vec<PathBuf>,
}

/// What a session may not write, unless its config has another `deny_write`.
pub const ENV_FILE: &str = ".env";

impl Default for Filesystem {
    fn default() -> Filesystem {
        Filesystem {
            allow_read: Vec::new(),
            allow_write: Vec::new(),
            deny_read: ["~/.ssh", "~/.aws", "~/.config/gcloud"].map(PathBuf::from).into(),
            deny_write: Vec::new(),
            is_env_rule_default: false,
            protect: Vec::new(),
            allow_sockets: Vec::new(),
            allow_devices: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    /// Names, `*.` wildcards, addresses, ranges or `*`, each with an optional `:port`.
    #[schemars(with = "Vec<String>")]
    pub allowed_domains: Vec<Rule>,
    /// Whether programs in the jail may listen on its TCP ports.
    pub allow_local_binding: bool,
    /// Ports of the host's loopback that appear on the jail's, such as 5432 or 8000-8010.
    pub host_ports: Vec<Ports>,
    /// Ports of the jail's loopback that appear on the host's, such as 3000, 8000-8010, or HOST:JAIL.
    pub publish: Vec<Published>,
    /// Hosts that may be sent only some requests.
    pub rules: Vec<RequestRule>,
}

/// Allows a host, and narrows it by method and path.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RequestRule {
    #[schemars(with = "String")]
    pub host: Rule,
    /// Each is a method and a path, such as `GET /repos/acme/**`.
    #[schemars(with = "Vec<String>")]
    pub allow: Vec<RequestPattern>,
}

/// A secret for which the jail gets a placeholder.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Credential {
    /// The host's variable that holds it.
    pub env: String,
    /// Where the real value may be sent. These hosts are allowed too.
    #[schemars(with = "Vec<String>")]
    pub hosts: Vec<Rule>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub memory: Option<Size>,
    /// Processes and threads together.
    pub processes: Option<NonZeroU32>,
    /// A number of cores, such as 1.5.
    pub cpus: Option<f64>,
    /// /tmp and /dev/shm together.
    pub tmp_size: Option<Size>,
}
