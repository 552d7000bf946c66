//! The values that a plan leaves to its launch: secrets, certificates, and ports that must be free.
//!
//! A mark stands for each in the policy's variables and files. It holds the session's random id, so
//! no text that a config or an earlier agent wrote can pass for one.

use std::net::SocketAddr;

use anyhow::{Context, Result};
use brig_sandbox::{Listener, Policy};

use super::Draft;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Blank {
    /// The password of the proxy and the gate, where other programs on the host can reach them.
    Token,
    /// The agent's placeholder for the model's login.
    Placeholder,
    /// Its last characters, by which the agent knows a key.
    PlaceholderEnd(usize),
    OraclePlaceholder,
    /// The placeholder for this variable of `sandbox.credentials`.
    Credential(String),
    /// The value of this variable of the host's.
    Variable(String),
    SystemCertificates,
    /// The user's own, and the broker's.
    ExtraCertificates,
    /// The address of the policy's listener with this index.
    Address(usize),
}

/// The value of [`Blank::Address`].
pub fn listener_address(policy: &Policy, index: usize) -> Result<SocketAddr> {
    let (Listener::Tcp(address) | Listener::Udp(address)) = policy.listeners.get(index).context("no such listener")?;
    Ok(*address)
}

impl Draft {
    fn mark(&self, index: usize) -> String {
        format!("<{}:{index}>", self.record.facts.id)
    }

    /// Leaves a value to the launch, and returns the mark that stands for it.
    pub(super) fn leave(&mut self, blank: Blank) -> String {
        self.blanks.push(blank);
        self.mark(self.blanks.len() - 1)
    }

    /// `policy`, which is the plan's or its oracle's, with its HOME, and with the `value` of each blank in place of its mark.
    pub fn fill<E>(&self, policy: &Policy, value: impl Fn(&Blank) -> Result<String, E>) -> Result<Policy, E> {
        let mut filled = policy.clone();
        self.backed.iter().for_each(|(path, folder)| Draft::back(&mut filled, path, folder.clone()));
        let files = filled.files.iter_mut().map(|file| &mut file.content);
        let mut texts = Vec::from_iter(filled.env.values_mut().chain(files));
        for (index, blank) in self.blanks.iter().enumerate() {
            let mark = self.mark(index);
            for text in texts.iter_mut().filter(|text| text.contains(&mark)) {
                **text = text.replace(&mark, &value(blank)?);
            }
        }
        Ok(filled)
    }
}
