//! What a jail was refused and could be allowed: the list from which the user chooses.

use std::net::IpAddr;
use std::sync::Mutex;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use tokio::sync::Notify;

use crate::config::Allowance;
use crate::host::threads::locked;
use crate::net::{Rules, Target};

/// The oldest gives way.
const LIMIT: usize = 100;

/// Something that the jail asked for.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Wanted {
    pub target: Target,
    /// A lookup is for no port.
    pub is_lookup: bool,
    /// Where the name leads, as far as that is known.
    pub addresses: Vec<IpAddr>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Blocked {
    pub target: String,
    pub reason: String,
    pub times: usize,
    /// All that must be allowed for it.
    pub remedy: Vec<Allowance>,
}

#[derive(Default)]
pub struct BlockedList {
    counts: Mutex<IndexMap<Wanted, usize>>,
    pub changed: Notify,
}

impl Wanted {
    pub fn shown(&self) -> String {
        if self.is_lookup { self.target.host.to_string() } else { self.target.to_string() }
    }

    /// Why `rules` refuse it and what would allow it, unless they do allow it.
    pub fn blocked_by(&self, rules: &Rules) -> Option<Blocked> {
        if self.is_lookup && rules.knows(&self.target.host) {
            return None;
        }
        let refusals = rules.refusals(&self.target, &self.addresses, self.is_lookup);
        let reason = Vec::from_iter(refusals.iter().map(|refusal| refusal.reason())).join(", and ");
        let reason = if self.is_lookup { reason + "; for a port other than 80 or 443, add :PORT" } else { reason };
        let remedy = Vec::from_iter(refusals.iter().filter_map(|refusal| refusal.remedy(&self.target)));
        (!refusals.is_empty()).then(|| Blocked { target: self.shown(), reason, times: 0, remedy })
    }
}

impl BlockedList {
    pub fn add(&self, wanted: Wanted, times: usize) {
        let mut counts = locked(&self.counts);
        let earlier = counts.shift_remove(&wanted).unwrap_or_default();
        counts.insert(wanted, earlier + times);
        if counts.len() > LIMIT {
            counts.shift_remove_index(0);
        }
        self.changed.notify_one();
    }

    pub fn all(&self) -> Vec<Wanted> {
        locked(&self.counts).keys().cloned().collect()
    }

    /// Those that `rules` still refuse, the oldest first. Several that have one remedy count as one.
    pub fn under(&self, rules: &Rules) -> Vec<Blocked> {
        let mut list: Vec<Blocked> = Vec::new();
        for (wanted, &times) in locked(&self.counts).iter() {
            let Some(blocked) = wanted.blocked_by(rules) else { continue };
            let earlier = list.iter().position(|other| other.remedy == blocked.remedy).map(|at| list.remove(at));
            list.push(Blocked { times: times + earlier.map_or(0, |it| it.times), ..blocked });
        }
        list
    }
}

impl std::fmt::Display for Blocked {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let times = if self.times > 1 { format!(" {} times", self.times) } else { String::new() };
        let words = Allowance::words(&self.remedy);
        let is_named = self.target.rsplit_once(':').is_none_or(|(host, _)| host == "localhost" || words.contains(host));
        let target = if is_named { String::new() } else { format!(" for {}", self.target) };
        write!(f, "{words}  (blocked{times}{target}: {})", self.reason)
    }
}
