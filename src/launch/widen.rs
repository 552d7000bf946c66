//! Widening a running jail: its rules, the listeners that they need, and its mounts.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use brig_sandbox::{Access, Capabilities, Listener};

use super::running::Remote;
use super::services::{bind_on_host, publish};
use crate::config::Allowance;
use crate::config::hosts::{Published, Rule};
use crate::host::machine::Machine;
use crate::net::egress::Egress;
use crate::net::egress::blocked::Wanted;
use crate::net::{Host, Outside, Rules, Target, http};
use crate::plan::{LatePaths, Plan, direct_addresses, routes};
use crate::store::audit::Entry;
use crate::store::{Kind, Store};

/// How long the answer to the user waits to learn where a name leads. The rule holds meanwhile.
const LOOKUP_PATIENCE: Duration = Duration::from_millis(250);

pub struct Widener {
    egress: Arc<Egress>,
    jail: Remote,
    store: Store,
    can_resume: bool,
    capabilities: Capabilities,
    may_bind: bool,
    listening: BTreeSet<SocketAddr>,
    published: BTreeSet<(u16, u16)>,
    routes: Vec<(Ipv4Addr, u8)>,
    paths: LatePaths,
}

/// Why an allowance has no effect until the next start, if it has none.
type Delay = Option<String>;

impl Widener {
    /// `published` are the ports that the launch could publish.
    pub fn new(plan: &Plan, egress: Arc<Egress>, jail: Remote, published: BTreeSet<(u16, u16)>) -> Widener {
        let address = |(Listener::Tcp(address) | Listener::Udp(address)): &Listener| *address;
        Widener {
            egress,
            jail,
            store: Store::of(&plan.machine),
            can_resume: plan.record.facts.kind == Kind::Run,
            capabilities: plan.backend.capabilities(),
            may_bind: plan.policy.allow_binding,
            listening: plan.policy.listeners.iter().map(address).collect(),
            published,
            routes: plan.policy.routes.clone(),
            paths: plan.late_paths(),
        }
    }

    /// Returns what to tell the user.
    pub async fn allow(&mut self, allowances: &[Allowance]) -> Result<Vec<String>> {
        ensure!(self.egress.may_widen, "that session is scripted or has no jail, so its rules stay as they are");
        let rules = self.check(allowances)?;
        let mut messages = Vec::new();
        for allowance in allowances {
            let delay = match allowance {
                Allowance::Publish(ports) => self.publish(*ports)?,
                Allowance::Read(path) => self.mount(path, Access::Read).await?,
                Allowance::Write(path) => self.mount(path, Access::Write).await?,
                Allowance::HostPort(ports) => self.open_host_ports(ports.each()).await?,
                Allowance::Host(_) => None,
            };
            let message = match delay {
                None => format!("allowed {allowance}"),
                Some(why) if self.can_resume => format!("{allowance} holds from the next `brig resume`, since {why}"),
                Some(why) => format!("{allowance} cannot hold until you start the command again with it, since {why}"),
            };
            self.egress.audit.log(Entry::Notice { message: format!("the user's rule: {message}") });
            messages.push(message);
        }
        if self.capabilities.private_network {
            messages.extend(self.open_direct_path(&rules).await?);
        }
        self.egress.widen(allowances);
        for allowance in allowances {
            if let Allowance::Host(rule) = allowance {
                messages.extend(self.what_else(rule).await);
            }
        }
        Ok(messages)
    }

    /// The rules as they would be, unless a launch would refuse them.
    fn check(&self, allowances: &[Allowance]) -> Result<Rules> {
        let (mut rules, mut published) = (Rules::clone(&self.egress.rules()), self.published.clone());
        for allowance in allowances {
            rules.add(allowance);
            match allowance {
                Allowance::Publish(ports) => published.extend(ports.pairs()),
                Allowance::Host(_) => Outside::check(&Machine::current()?)?,
                _ => {}
            }
        }
        // One port that is taken must not leave the others half done.
        if self.may_bind && self.capabilities.private_ports {
            published.difference(&self.published).try_for_each(|(host, _)| bind_on_host(*host).map(drop))?;
        }
        direct_addresses(&rules, &published).map(|_| rules)
    }

    fn publish(&mut self, ports: Published) -> Result<Delay> {
        let pairs = Vec::from_iter(ports.pairs().filter(|pair| !self.published.contains(pair)));
        if !self.may_bind || !self.capabilities.private_ports {
            return Ok(Some("this jail may not listen on that port".into()));
        }
        if let Some((_, port)) = pairs.iter().find(|(_, port)| self.listening.iter().any(|it| it.port() == *port)) {
            return Ok(Some(format!("brig listens on port {port} in the jail")));
        }
        let sockets = pairs.iter().map(|(host, _)| bind_on_host(*host)).collect::<Result<Vec<_>>>()?;
        for (pair, socket) in pairs.into_iter().zip(sockets) {
            publish(socket, pair.1, &self.egress, &self.jail)?;
            self.published.insert(pair);
        }
        Ok(None)
    }

    /// With a private network, the direct path leads to them.
    async fn open_host_ports(&self, ports: impl Iterator<Item = u16>) -> Result<Delay> {
        if !self.capabilities.private_ports {
            return Ok(Some("Seatbelt's rules are fixed".into()));
        }
        for port in ports.filter(|_| !self.capabilities.private_network) {
            self.jail.allow_host_port(port).await?;
        }
        Ok(None)
    }

    async fn mount(&mut self, path: &Path, access: Access) -> Result<Delay> {
        let grant = match self.paths.grant(path, access) {
            Ok(Some(grant)) => grant,
            Ok(None) => return Ok(None),
            Err(why) => return Ok(Some(why.into())),
        };
        if grant.access.is_writable() {
            self.store.note_written(&grant.path).and_then(|()| self.store.note_shared(&grant.path))?;
        }
        let failure = self.jail.mount(grant.clone()).await.err();
        failure.is_none().then(|| self.paths.note(grant));
        Ok(failure)
    }

    /// Leads programs that know no proxy to what `rules` allow. Returns a line for each port that is taken.
    async fn open_direct_path(&mut self, rules: &Rules) -> Result<Vec<String>> {
        for route in routes(rules) {
            if !self.routes.contains(&route) {
                self.jail.add_route(self.routes.len(), route).await?;
                self.routes.push(route);
            }
        }
        let mut taken = Vec::new();
        for address in direct_addresses(rules, &self.published)? {
            if self.listening.contains(&address) {
                continue;
            }
            match self.jail.listen(address).await {
                Ok(listener) => {
                    let egress = self.egress.clone();
                    tokio::spawn(http::accept(listener, move |client| egress.clone().serve_direct(client)));
                    self.listening.insert(address);
                }
                // The host may have no IPv6.
                Err(_) if address.is_ipv6() => {}
                Err(error) => taken.push(format!(
                    "port {} is reached only through the proxy, since brig cannot listen on it in the jail: {error}",
                    address.port()
                )),
            }
        }
        Ok(taken)
    }

    /// Now that the name may be looked up: whether it leads to an address that is still refused. That is left
    /// to the user, since whoever owns a name decides where it leads.
    async fn what_else(&self, rule: &Rule) -> Option<String> {
        let (rules, host) = (self.egress.rules(), Host::Name(rule.name()?.to_owned()));
        let target = Target { host, port: *rule.ports().last()? };
        let lookup = self.egress.outside.addresses_of(&rules, &target);
        let addresses = tokio::time::timeout(LOOKUP_PATIENCE, lookup).await.ok()?;
        let wanted = |port: &u16| Wanted {
            target: Target { port: *port, ..target.clone() },
            is_lookup: false,
            addresses: addresses.clone(),
        };
        let on_each_port: Option<Vec<_>> = rule.ports().iter().map(|port| wanted(port).blocked_by(&rules)).collect();
        let blocked = on_each_port?.pop()?;
        let remedy = (!blocked.remedy.is_empty()).then(|| {
            self.egress.blocked.add(wanted(&target.port), 0);
            format!(". To allow that too: brig allow {}", Allowance::words(&blocked.remedy))
        });
        Some(format!("{rule} is still blocked: {}{}", blocked.reason, remedy.unwrap_or_default()))
    }
}
