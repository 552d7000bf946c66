//! `max_turns`, for an agent that has no such limit of its own.

use hyper::StatusCode;

use super::{Api, Refused, fail};
use crate::host::threads::locked;
use crate::model::replay::Speaker;

impl Api {
    /// The user has written again.
    pub fn restart_turns(&self) {
        locked(&self.state).turns_taken.0 = 0;
    }

    /// The model's replies to the main agent since then.
    pub fn turns_taken(&self) -> u64 {
        locked(&self.state).turns_taken.0
    }

    pub fn is_out_of_turns(&self) -> bool {
        locked(&self.state).turns_taken.1
    }

    /// An agent does not try again after a 400.
    pub(super) fn check_turn(&self, speaker: &Speaker) -> Result<(), Refused> {
        let (taken, is_out) = &mut locked(&self.state).turns_taken;
        if *speaker == Speaker::Agent && self.setup.max_turns.is_some_and(|limit| *taken >= limit) {
            *is_out = true;
            return Err(fail(StatusCode::BAD_REQUEST, "the agent has had all its turns; raise `max_turns`"));
        }
        Ok(())
    }
}
