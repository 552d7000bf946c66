//! Where each of a plan's rules came from, and how to take it away.

use super::{Draft, Plan};
use crate::config::{Allowance, Origin};
use crate::host::text::shown;
use crate::store::Record;

impl Plan {
    /// The same plan, told which of its config's rules no profile or file gave.
    pub fn with_allowances(mut self, allowances: Vec<(Allowance, Origin)>) -> Plan {
        self.0.allowances = allowances;
        self
    }

    /// The same plan, with the changes that `earlier` holds in its copy.
    pub fn continuing(mut self, earlier: &Record) -> Plan {
        self.0.layout.iter_mut().for_each(|layout| layout.continues = Some(earlier.clone()));
        self
    }
}

impl Draft {
    fn origin(&self, allowance: &Allowance) -> Option<&Origin> {
        self.allowances.iter().find(|(other, _)| other == allowance).map(|(_, origin)| origin)
    }

    pub(super) fn config_origin(&self) -> String {
        let profile = self.record.facts.profile.iter().map(|name| format!("the profile {name}"));
        let sources = Vec::from_iter(profile.chain(self.config_files.iter().map(|file| shown(file))));
        format!("from {}", if sources.is_empty() { "the config".into() } else { sources.join(" or ") })
    }

    pub(super) fn origin_of(&self, allowance: &Allowance) -> String {
        self.origin(allowance).map_or_else(|| self.config_origin(), Origin::to_string)
    }

    pub(super) fn removal_of(&self, allowance: &Allowance) -> String {
        match self.origin(allowance) {
            Some(Origin::Saved(_)) => format!("brig allow --remove {allowance}"),
            Some(Origin::Session(id)) => format!("brig allow --remove {allowance} -s {id}"),
            Some(Origin::Flag) => "leave out that flag".into(),
            None => "remove that entry".into(),
        }
    }

    /// Each host, port and path that is granted, with where it came from.
    pub(super) fn origins(&self) -> Vec<(Allowance, String)> {
        let (network, files) = (&self.config.sandbox.network, &self.config.sandbox.filesystem);
        let all = (self.rules.allowed.iter().cloned().map(Allowance::Host))
            .chain(network.host_ports.iter().copied().map(Allowance::HostPort))
            .chain(network.publish.iter().copied().map(Allowance::Publish))
            .chain(files.allow_read.iter().cloned().map(Allowance::Read))
            .chain(files.allow_write.iter().cloned().map(Allowance::Write));
        all.map(|allowance| (allowance.clone(), self.origin_of(&allowance))).collect()
    }

    /// Whether this port of the host's is published only because an earlier command said so.
    pub fn is_published_from_before(&self, port: u16) -> bool {
        let has_port = |allowance: &Allowance| matches!(allowance, Allowance::Publish(ports) if ports.pairs().any(|(host, _)| host == port));
        self.allowances.iter().find(|(allowance, _)| has_port(allowance)).is_some_and(|(_, from)| *from != Origin::Flag)
    }
}
