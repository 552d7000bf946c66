//! The allow-list, and its verdicts. Nothing here resolves or dials.

use std::collections::BTreeSet;
use std::net::IpAddr;

use serde::Serialize;

use crate::config::hosts::{DEFAULT_PORTS, Host, Reach, Rule, Target, reach};

#[derive(Debug, Clone, Default, Serialize)]
pub struct Rules {
    pub allowed: Vec<Rule>,
    pub host_ports: BTreeSet<u16>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    NotListed,
    /// The name is allowed, but this is where it leads.
    Private(IpAddr),
    Loopback,
}

impl Rules {
    pub fn rule_for(&self, target: &Target) -> Option<&Rule> {
        self.allowed.iter().find(|rule| rule.covers(target))
    }

    pub fn knows(&self, host: &Host) -> bool {
        self.allowed.iter().any(|rule| rule.covers_host(host))
    }

    /// Whether the jail may ask for `target`. A name must then pass [`Rules::judge_address`] as well.
    pub fn judge(&self, target: &Target) -> Result<(), Refusal> {
        match (self.rule_for(target), target.is_local()) {
            (Some(_), _) => Ok(()),
            (None, true) if self.host_ports.contains(&target.port) => Ok(()),
            (None, true) => Err(Refusal::Loopback),
            (None, false) => Err(Refusal::NotListed),
        }
    }

    /// Whether an allowed name may lead to `ip`.
    pub fn judge_address(&self, ip: IpAddr, port: u16) -> Result<(), Refusal> {
        let is_listed = || self.allowed.iter().any(|rule| rule.lists_address(ip, port));
        match reach(ip) {
            Reach::Public => Ok(()),
            Reach::Private if is_listed() => Ok(()),
            Reach::Private => Err(Refusal::Private(ip)),
            Reach::Loopback
                if self.host_ports.contains(&port) || self.rule_for(&Target { host: ip.into(), port }).is_some() =>
            {
                Ok(())
            }
            Reach::Loopback => Err(Refusal::Loopback),
        }
    }
}

impl Target {
    /// Whether it names this machine in so many words.
    pub fn is_local(&self) -> bool {
        match &self.host {
            Host::Name(name) => name == "localhost",
            Host::Ip(ip) => reach(*ip) == Reach::Loopback,
        }
    }
}

impl Refusal {
    pub fn reason(&self) -> String {
        match self {
            Refusal::NotListed => "it is not an allowed host".into(),
            Refusal::Private(ip) => format!("it leads to the private address {ip}"),
            Refusal::Loopback => "it leads to this machine".into(),
        }
    }

    /// The flag that would lift it.
    pub fn remedy(&self, target: &Target) -> String {
        let allow = |host: &Host| {
            let rule =
                if DEFAULT_PORTS.contains(&target.port) { host.to_string() } else { format!("{host}:{}", target.port) };
            format!("--allow-domain {}", crate::host::text::shell_word(&rule))
        };
        match self {
            Refusal::NotListed => allow(&target.host),
            Refusal::Private(ip) => allow(&(*ip).into()),
            Refusal::Loopback => format!("--host-port {}", target.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(allowed: &[&str], host_ports: &[u16]) -> Rules {
        Rules {
            allowed: allowed.iter().map(|rule| rule.parse().unwrap()).collect(),
            host_ports: host_ports.iter().copied().collect(),
        }
    }

    fn allows(rules: &Rules, target: &str) -> bool {
        rules.judge(&Target::parse(target, 443).unwrap()).is_ok()
    }

    #[test]
    fn rules_match_whole_labels_and_listed_ports() {
        let rules = rules(&["*.example.com", "git.test:22", "203.0.113.0/24", "[2001:db8::/32]:8443"], &[]);
        for target in ["a.example.com", "A.b.Example.com.:80", "git.test:22", "203.0.113.9", "[2001:db8::1]:8443"] {
            assert!(allows(&rules, target), "{target}");
        }
        for target in [
            "example.com",
            "badexample.com",
            "a.example.com.test",
            "a.example.com:22",
            "git.test",
            "203.0.114.1",
            "[2001:db8::1]",
        ] {
            assert!(!allows(&rules, target), "{target}");
        }
        assert!(!allows(&Rules::default(), "example.com"));
    }

    #[test]
    fn a_star_means_public_hosts_only() {
        let rules = rules(&["*"], &[]);
        assert!(allows(&rules, "any.test") && allows(&rules, "203.0.113.1"));
        assert!(
            !allows(&rules, "169.254.169.254:80") && !allows(&rules, "127.0.0.1") && !allows(&rules, "any.test:22")
        );
    }

    #[test]
    fn a_name_may_lead_inward_only_where_that_is_listed() {
        let (open, listed) = (rules(&["*"], &[]), rules(&["*", "10.1.0.0/16"], &[443]));
        let judge = |rules: &Rules, ip: &str| rules.judge_address(ip.parse().unwrap(), 443);
        assert_eq!(judge(&open, "10.1.2.3"), Err(Refusal::Private("10.1.2.3".parse().unwrap())));
        assert_eq!(judge(&open, "::ffff:127.0.0.1"), Err(Refusal::Loopback));
        assert_eq!((judge(&listed, "10.1.2.3"), judge(&listed, "127.0.0.1")), (Ok(()), Ok(())));
        assert!(judge(&listed, "10.2.0.1").is_err() && judge(&listed, "169.254.169.254").is_err());
    }
}
