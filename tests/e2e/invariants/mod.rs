//! What must hold for any bytes that a parser is given, besides that it never panics. `properties.rs` tries these
//! in CI, and the targets in fuzz/ at length.

mod git;
mod model;
mod network;
mod secrets;
mod text;

pub use self::git::*;
pub use self::model::*;
pub use self::network::*;
pub use self::secrets::*;
pub use self::text::*;
