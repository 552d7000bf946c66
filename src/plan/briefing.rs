//! What an agent is told of its jail, so that it asks for what it lacks and does not hunt for a way round.

use super::Draft;
use crate::host::text::shown;

/// Longer lists are cut, since the agent pays for each word.
const NAMED: usize = 12;

fn listed(items: impl Iterator<Item = String>) -> String {
    let items = Vec::from_iter(items);
    match items.len() {
        0 => "none".into(),
        1..=NAMED => items.join(", "),
        all => format!("{} and {} more", items[..NAMED].join(", "), all - NAMED),
    }
}

impl Draft {
    pub(super) fn is_read_only(&self) -> bool {
        let (workspace, denied) = (&self.record.facts.workspace, &self.config.sandbox.filesystem.deny_write);
        denied.iter().any(|path| workspace.starts_with(self.machine.absolute(path, workspace)))
    }

    /// A scripted session is told nothing, since that would change what it measures.
    pub(super) fn briefing(&self) -> Option<String> {
        if !self.may_widen() {
            return None;
        }
        let sandbox = &self.config.sandbox;
        let (network, files) = (&sandbox.network, &sandbox.filesystem);
        let hosts = network.allowed_domains.iter().chain(sandbox.credentials.iter().flat_map(|it| &it.hosts));
        let narrowed = network.rules.iter().map(|rule| format!("{} (some requests only)", rule.host));
        let hosts = listed(hosts.map(ToString::to_string).chain(narrowed));
        let ports = listed(network.host_ports.iter().map(ToString::to_string));
        let paths = listed(files.allow_read.iter().chain(&files.allow_write).map(|path| shown(path)));
        let changes = match &self.layout {
            _ if self.is_read_only() => "The work folder is read-only.",
            None => "Your changes to the work folder are real at once.",
            Some(_) if self.record.facts.branch.is_some() => "Only what you commit on this branch reaches the user.",
            Some(layout) if !layout.lands => "Your changes are held until the user applies them.",
            Some(_) => {
                "Your changes reach the user's folder, but those to hooks and tools' settings wait for the user."
            }
        };
        let tmp = if self.backend.capabilities().remaps_paths { "/tmp" } else { "$TMPDIR (/tmp is closed)" };
        Some(format!(
            "You run in a jail made by brig. You have the work folder, the system's tools, and a HOME and \
             {tmp} of your own. The user's other files and secrets are absent, and there is no sudo. {changes}\n\
             At the start, allowed hosts: {hosts}. The user's localhost ports: {ports}. Other paths: {paths}.\n\
             Anything else is blocked on purpose, and shows as a 403, a failed lookup or a missing file. Do not work \
             round it. Ask the user to run one of these outside the jail, then try again: `brig allow HOST[:PORT]`, \
             `brig allow --host-port N`, `brig allow --publish N` (to open your server), `brig allow --allow-read PATH`."
        ))
    }
}
