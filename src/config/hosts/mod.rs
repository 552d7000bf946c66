//! Hosts, addresses and the rules that name them. Nothing here resolves or dials.

mod address;
mod host;
mod ports;
mod request;
mod rule;

pub use address::{Reach, reach};
pub use host::{Host, Target};
pub use ports::{Ports, Published};
pub use request::{NormalPath, RequestPattern, lenient_name, query_pairs};
pub use rule::{DEFAULT_PORTS, Rule};
