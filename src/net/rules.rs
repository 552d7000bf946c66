//! The allow-list, and its verdicts. Nothing here resolves or dials.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::config::hosts::{Host, Reach, RequestPattern, Rule, Target, reach};
use crate::config::{Allowance, RequestRule};

#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub allowed: Vec<Rule>,
    pub host_ports: BTreeSet<u16>,
    pub narrowed: Vec<RequestRule>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Refusal {
    NotListed,
    /// The name is allowed, but this is where it leads.
    Private(IpAddr),
    Loopback,
    /// A narrowed host, asked for what is not HTTP.
    NotHttp,
}

const SSH_PORT: u16 = 22;

impl Rules {
    /// Takes in a host or a host port.
    pub fn add(&mut self, allowance: &Allowance) {
        match allowance {
            Allowance::Host(rule) if !self.allowed.contains(rule) => self.allowed.push(rule.clone()),
            Allowance::HostPort(ports) => self.host_ports.extend(ports.each()),
            _ => {}
        }
    }

    /// The requests that `target` may be sent, if not all.
    pub fn patterns_for(&self, target: &Target) -> Option<Vec<&RequestPattern>> {
        super::requests::patterns_for(&self.narrowed, target)
    }

    /// All that stands between the jail and `target`, which is known to lead to `addresses`.
    pub fn refusals(&self, target: &Target, addresses: &[IpAddr], is_lookup: bool) -> Vec<Refusal> {
        let by_name = self.judge(target).err();
        if matches!(by_name, Some(Refusal::Loopback | Refusal::NotHttp)) {
            return Vec::from_iter(by_name);
        }
        let is_reached = addresses.iter().any(|ip| self.judge_address(*ip, target.port).is_ok());
        // A lookup names no port, so only listing its address can help.
        let refuse = |ip: &IpAddr| match self.judge_address(*ip, target.port) {
            Err(_) if is_lookup => Some(Refusal::Private(*ip)),
            verdict => verdict.err(),
        };
        by_name.into_iter().chain(addresses.first().filter(|_| !is_reached).and_then(refuse)).collect()
    }

    /// The ports on which programs that know no proxy look for what is allowed.
    pub fn direct_ports(&self) -> BTreeSet<u16> {
        // So that git over SSH to a host that is allowed only for the web is told which rule it needs.
        let ssh = (!self.allowed.is_empty()).then_some(SSH_PORT);
        self.allowed.iter().flat_map(Rule::ports).chain(&self.host_ports).copied().chain(ssh).collect()
    }

    pub fn rule_for(&self, target: &Target) -> Option<&Rule> {
        self.allowed.iter().find(|rule| rule.covers(target))
    }

    pub fn knows(&self, host: &Host) -> bool {
        self.allowed.iter().any(|rule| rule.covers_host(host))
    }

    /// Whether the jail may ask for `target`. A name must then pass [`Rules::judge_address`] as well.
    pub fn judge(&self, target: &Target) -> Result<(), Refusal> {
        // Another server may listen on each address of loopback, and a host port means the usual one.
        let is_usual = |ip: IpAddr| ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST || ip.is_unspecified();
        let is_other_address = matches!(target.host, Host::Ip(ip) if !is_usual(ip.to_canonical()));
        match (self.rule_for(target), target.is_local() && !is_other_address) {
            _ if target.port == SSH_PORT && self.patterns_for(target).is_some() => Err(Refusal::NotHttp),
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
            Refusal::NotHttp => "sandbox.network.rules lets only HTTP reach that host, so use an https URL".into(),
        }
    }

    /// What would lift it.
    pub fn remedy(&self, target: &Target) -> Option<Allowance> {
        match self {
            Refusal::NotListed => Some(Allowance::Host(Rule::naming(&target.host, target.port))),
            Refusal::Private(ip) => Some(Allowance::Host(Rule::naming(&(*ip).into(), target.port))),
            Refusal::Loopback => Some(Allowance::HostPort(target.port.into())),
            Refusal::NotHttp => None,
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
            narrowed: Vec::new(),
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
    fn a_host_port_is_for_the_usual_loopback_alone() {
        let ported = rules(&[], &[8011]);
        assert!(["localhost:8011", "127.0.0.1:8011", "[::1]:8011"].iter().all(|target| allows(&ported, target)));
        assert!(!allows(&ported, "127.0.0.2:8011") && !allows(&ported, "[::ffff:127.0.0.2]:8011"));
        assert!(allows(&rules(&["127.0.0.2:8011"], &[]), "127.0.0.2:8011"));
    }

    #[test]
    fn a_remedy_is_whole_the_first_time() {
        let (target, addresses) = (Target::parse("db.test", 5432).unwrap(), ["10.1.2.3".parse().unwrap()]);
        let mut rules = Rules::default();
        let remedy =
            Vec::from_iter(rules.refusals(&target, &addresses, false).iter().flat_map(|it| it.remedy(&target)));
        assert_eq!(Allowance::words(&remedy), "db.test:5432 10.1.2.3:5432");
        remedy.iter().for_each(|allowance| rules.add(allowance));
        assert_eq!(rules.refusals(&target, &addresses, false), []);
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
