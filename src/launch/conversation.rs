//! What an agent's session leaves for the next: a conversation to resume, and the user's choices.

use anyhow::{Result, ensure};

use crate::agent;
use crate::host::tree::HOST;
use crate::plan::Plan;
use crate::store::{self, Kind, Record, Store};

const SETTINGS_LIMIT: u64 = 1 << 20;

/// Whether a profile's agent got as far as saving a conversation.
pub fn has_conversation(record: &Record) -> bool {
    let (facts, agent) = (&record.facts, agent::named(record.facts.agent));
    match (&facts.state, &facts.home) {
        (Some(state), _) => record.conversation().is_some_and(|id| agent.has_conversation(state, Some(&id))),
        (None, Some(home)) => {
            facts.kind == Kind::Run && agent.has_conversation(&home.join(agent.config_folder()), None)
        }
        (None, None) => false,
    }
}

/// brig is about to write in the HOME of a resumed conversation, where a running jail could lead it astray.
pub(super) fn check_home_is_free(store: &Store, own: &Record) -> Result<()> {
    let Some(home) = own.facts.home.as_ref().filter(|home| own.facts.kind == Kind::Run && !home.starts_with(&own.dir))
    else {
        return Ok(());
    };
    let other =
        store.running().find(|it| it.dir != own.dir && it.facts.home.as_ref() == Some(home) && store.is_running(it));
    ensure!(
        other.is_none(),
        "session {} has resumed this conversation already; end it first",
        other.map(|it| it.facts.id).unwrap_or_default()
    );
    Ok(())
}

/// Once the jail has ended.
pub(super) fn keep_choices(plan: &Plan) -> Option<()> {
    let (state, name) = (plan.record.facts.state.as_ref()?, plan.agent.settings_file());
    let given = plan.policy.files.iter().find(|file| file.path == plan.places.home.join(name));
    let left = HOST.read(&plan.record.facts.home.as_ref()?.join(name), SETTINGS_LIMIT).ok()?;
    let choices = plan.agent.choices(given.map_or("", |file| &file.content), str::from_utf8(&left).ok()?)?;
    store::add_choices(state, Some(choices).filter(|choices| !choices.is_empty())?).ok()
}
