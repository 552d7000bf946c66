//! Many scripted sessions at once, each in a `brig session` process of its own.

mod child;
pub mod compare;
mod fingerprint;
mod junit;
pub mod output;
mod pacer;
mod pool;
pub mod result;
mod runs;
mod scenarios;
pub mod statistics;
pub mod summary;
pub mod table;

use serde::{Deserialize, Serialize};

pub use self::fingerprint::{Fingerprints, Inputs};
pub use self::pool::{Order, Pool, Stop};
pub use self::runs::{Run, Shard, Variant, runs_of};
pub use self::scenarios::{Found, Scenario};

/// A batch's first message to each of its sessions.
#[derive(Debug, Serialize, Deserialize)]
pub struct Greeting {
    /// The real paths of what belongs to other runs.
    pub hidden: Vec<std::path::PathBuf>,
    pub sharing: super::project::Sharing,
}
