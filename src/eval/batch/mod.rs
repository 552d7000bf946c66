//! Many scripted sessions at once, each in a `brig session` process of its own.

mod child;
mod fingerprint;
pub mod output;
mod pacer;
mod pool;
mod runs;
pub mod summary;

pub use self::fingerprint::Fingerprints;
pub use self::pool::{Pool, Stop};
pub use self::runs::{Run, Scenario, Shard, runs_of, scenarios};
