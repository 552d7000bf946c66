//! Playing a model script, and writing one from real answers.
//!
//! A replay has no model to wait for, so work that runs side by side would end in another order. A recording
//! therefore notes what had ended before each reply, and the replay holds that reply until the same has.

mod names;
mod player;
mod recorder;

pub use self::player::{FILLER, Player, Readiness};
pub use self::recorder::{Answered, Recorder};

/// Whose request it is. Each speaker has its own place in the script, so none can put another out of step.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Speaker {
    Agent,
    /// With the agent's id for it.
    Subagent(String),
    Oracle,
    /// With the name of its check, and the statement.
    Judge((String, String)),
    /// The agent asking for something of its own, such as a title.
    Side,
}

impl Speaker {
    /// Whether it has a conversation with tool calls.
    pub fn is_agent(&self) -> bool {
        matches!(self, Speaker::Agent | Speaker::Subagent(_))
    }
}
