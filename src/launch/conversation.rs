//! What an agent's session leaves for the next: a conversation to resume, and the user's choices.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::agent;
use crate::host::tree::HOST;
use crate::plan::Plan;
use crate::store::{self, Kind, Record, Store};

const SETTINGS_LIMIT: u64 = 1 << 20;

/// Whether a profile's agent got as far as saving a conversation.
pub fn has_conversation(record: &Record) -> bool {
    let (facts, agent) = (&record.facts, agent::DEFAULT);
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
    let in_jail = plan.places.home.join(plan.agent.config_folder()).join(name);
    let given = plan.policy.files.iter().find(|file| file.path == in_jail);
    let given: Value = given.and_then(|file| serde_json::from_str(&file.content).ok()).unwrap_or_default();
    let left = HOST.read(&plan.agent_config_on_host()?.join(name), SETTINGS_LIMIT).ok()?;
    let choices = plan.agent.choices(&given, &serde_json::from_slice(&left).ok()?);
    store::add_choices(state, Some(choices).filter(|choices| !choices.is_empty())?).ok()
}
