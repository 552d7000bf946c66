//! The jail's way to the network, served by the launcher on listeners inside the jail.
//!
//! A program may use the proxy (HTTP, CONNECT or SOCKS5, all on one port), or know nothing of it: then
//! the jail's DNS gives each allowed name an address of its own on loopback, and the address that a
//! connection arrives at tells which name it wants. All ways end in [`Egress::open`].

pub mod blocked;
pub mod dns;
mod forward;
pub mod greeting;
mod intercept;
pub mod proxy;
pub mod relay;
pub mod socks;
pub mod tunnel;
mod upstream_proxy;

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio_util::io::{InspectReader, InspectWriter};

use self::blocked::{BlockedList, Wanted};
pub use self::intercept::Interceptor;
use crate::config::Allowance;
use crate::host::threads::locked;
use crate::net::http::{PATIENCE, is_tls};
use crate::net::{Host, Outside, Rules, Target, in_hosts_file};
use crate::store::audit::{Audit, Denial, Entry, Verdict};

/// The way by which a lookup comes.
const DNS: &str = "dns";
const DIAL_TIMEOUT: Duration = Duration::from_secs(20);
/// How long one of a name's addresses is tried before the next is.
const DIAL_TIMEOUT_EACH: Duration = Duration::from_secs(3);

pub struct Egress {
    /// The user may widen them while the jail runs.
    pub rules: Mutex<Arc<Rules>>,
    pub blocked: BlockedList,
    /// False in a scripted session.
    pub may_widen: bool,
    pub outside: Arc<Outside>,
    pub broker: Arc<dyn Interceptor>,
    pub audit: Arc<Audit>,
    /// The password of the proxy, where other programs on the host can reach it.
    pub token: Option<String>,
    pub names: Mutex<dns::Names>,
    pub uploads: relay::Uploads,
}

/// One connection's line in the audit log, written when it is dropped.
pub struct Ticket {
    audit: Arc<Audit>,
    target: Target,
    via: &'static str,
    outcome: Mutex<(Verdict, Option<String>)>,
    /// Whether any of its requests passed the host's rules, once one has been judged.
    any_passed: Mutex<Option<bool>>,
    pub sent: AtomicU64,
    pub received: AtomicU64,
}

/// Where an admitted connection goes.
enum Route {
    Dialled(TcpStream),
    /// The broker answers under this name, and may dial these addresses.
    Broker(Vec<SocketAddr>),
}

/// Why there is no route, in words for the client.
enum Closed {
    Refused(String),
    Unreachable(String),
}

impl Ticket {
    pub fn new(audit: &Arc<Audit>, target: Target, via: &'static str) -> Ticket {
        let (any_passed, sent, received) = Default::default();
        Ticket {
            audit: audit.clone(),
            target,
            via,
            outcome: Mutex::new((Verdict::Allowed, None)),
            any_passed,
            sent,
            received,
        }
    }

    fn note_request(&self, has_passed: bool) {
        *locked(&self.any_passed).get_or_insert(false) |= has_passed;
    }

    /// A lookup is for no port.
    fn shown_target(&self) -> String {
        if self.via == DNS { self.target.host.to_string() } else { self.target.to_string() }
    }

    /// `command` is for a user who can still widen the jail.
    fn refuse(&self, reason: String, allow_with: Option<String>, command: Option<String>) -> Closed {
        let advice = match (command, &allow_with) {
            (Some(command), _) => format!(" To allow it, the user runs this outside the jail: {command}"),
            (None, Some(flags)) => format!(" To allow it: {flags}"),
            (None, None) => String::new(),
        };
        let message = format!("blocked {}: {reason}.{advice}", self.target);
        *locked(&self.outcome) = (Verdict::Refused, Some(reason.clone()));
        let kind = if self.via == DNS { "lookup" } else { "connection" };
        self.audit.deny(Denial { kind, target: self.shown_target(), reason, allow_with });
        Closed::Refused(message)
    }

    /// Runs `work` only for as long as the audit log can be written.
    async fn while_logged<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let done = if self.audit.check().is_ok() { self.audit.while_written(work).await } else { None };
        if done.is_none() {
            self.fail("it was ended, since the audit log could not be written");
        }
        done
    }

    fn fail(&self, error: impl std::fmt::Display) -> Closed {
        *locked(&self.outcome) = (Verdict::Failed, Some(error.to_string()));
        Closed::Unreachable(format!("cannot reach {}: {error}", self.target))
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        // Nothing left the jail, and each refused request has a line of its own.
        if *locked(&self.any_passed) == Some(false) {
            return;
        }
        let (verdict, reason) = locked(&self.outcome).clone();
        let (sent, received) = (self.sent.load(Ordering::Relaxed), self.received.load(Ordering::Relaxed));
        let (target, via) = (self.shown_target(), self.via.into());
        self.audit.log(Entry::Connection { target, via, verdict, reason, sent, received });
    }
}

fn add(counter: &AtomicU64, bytes: usize) {
    counter.fetch_add(bytes as u64, Ordering::Relaxed);
}

/// Connects to the first of these addresses that answers.
async fn dial(addresses: &[SocketAddr]) -> io::Result<TcpStream> {
    let mut failure = io::Error::other("the name does not resolve");
    for (index, address) in addresses.iter().enumerate() {
        let patience = if index + 1 == addresses.len() { DIAL_TIMEOUT } else { DIAL_TIMEOUT_EACH };
        match tokio::time::timeout(patience, TcpStream::connect(address)).await.unwrap_or_else(|late| Err(late.into()))
        {
            Ok(stream) => return stream.set_nodelay(true).map(|()| stream),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}

impl Egress {
    pub fn rules(&self) -> Arc<Rules> {
        locked(&self.rules).clone()
    }

    /// From the next lookup or connection on.
    pub fn widen(&self, allowances: &[Allowance]) {
        let before = self.rules();
        allowances.iter().for_each(|allowance| Arc::make_mut(&mut locked(&self.rules)).add(allowance));
        for wanted in self.blocked.all() {
            let remedy = |rules: &Rules| wanted.blocked_by(rules).map(|blocked| Allowance::flags(&blocked.remedy));
            remedy(&before).iter().for_each(|flags| self.audit.shorten_remedy(flags, remedy(&self.rules())));
        }
        self.blocked.changed.notify_one();
    }

    /// Refuses what the rules do not allow, with its whole remedy. `reason` replaces the rules' own.
    fn refuse(&self, ticket: &Ticket, wanted: Wanted, reason: Option<String>) -> Closed {
        let blocked = wanted.blocked_by(&self.rules());
        let (by_rules, remedy) = blocked.map(|blocked| (blocked.reason, blocked.remedy)).unwrap_or_default();
        let reason = reason.unwrap_or(by_rules);
        if remedy.is_empty() {
            return ticket.refuse(reason, None, None);
        }
        self.blocked.add(wanted, 1);
        let command = self.may_widen.then(|| format!("brig allow {}", Allowance::words(&remedy)));
        ticket.refuse(reason, Some(Allowance::flags(&remedy)), command)
    }

    /// Whether connections to `target` end in the launcher, which then sees each request.
    fn intercepts(&self, target: &Target) -> bool {
        self.broker.answers_for(target) || self.rules().patterns_for(target).is_some()
    }

    /// A shared front end serves whichever site the client names, so that name must be allowed too.
    fn judge_server_name(&self, ticket: &Ticket, name: &str) -> Result<(), Closed> {
        let Ok(named) = Target::parse(name, ticket.target.port) else {
            return Err(ticket.refuse("the server name that it asked for cannot be read".into(), None, None));
        };
        let (rules, reason) = (self.rules(), format!("it asked that server for {}", named.host));
        let here = Target { port: ticket.target.port, ..named.clone() };
        if named.host == ticket.target.host {
            Ok(())
        } else if rules.patterns_for(&named).or(rules.patterns_for(&here)).is_some() {
            Err(ticket.refuse(format!("{reason}, which has rules and is reached only under its own name"), None, None))
        } else if rules.knows(&named.host) {
            Ok(())
        } else {
            let addresses = in_hosts_file(&named.host);
            Err(self.refuse(ticket, Wanted { target: named, is_lookup: false, addresses }, Some(reason)))
        }
    }

    /// A client that resolves names itself has an address from the jail's DNS, which stands for the name.
    fn ticket(&self, mut target: Target, via: &'static str) -> Ticket {
        if let Host::Ip(ip) = target.host {
            target.host = locked(&self.names).name_at(ip).unwrap_or(target.host);
        }
        Ticket::new(&self.audit, target, via)
    }

    async fn admit(&self, ticket: &Ticket) -> Result<Vec<SocketAddr>, Closed> {
        self.audit.check().map_err(|error| ticket.fail(error))?;
        if self.broker.is_always_allowed(&ticket.target) {
            return Ok(Vec::new());
        }
        let (rules, target) = (self.rules(), ticket.target.clone());
        if let Some(name) = self.outside.narrowed_name_at(&rules, &target).await {
            let reason = format!("it is the address of {name}, which has rules and is reached only under its own name");
            return Err(ticket.refuse(reason, None, None));
        }
        if let Ok(addresses) = self.outside.admit(&rules, &target).await {
            return Ok(addresses);
        }
        let addresses = self.outside.addresses_of(&rules, &target).await;
        Err(self.refuse(ticket, Wanted { target, is_lookup: false, addresses }, None))
    }

    /// Judges a connection, and makes it if it may be made.
    async fn open(&self, ticket: &Ticket) -> Result<Route, Closed> {
        let addresses = self.admit(ticket).await?;
        if self.intercepts(&ticket.target) {
            return Ok(Route::Broker(addresses));
        }
        let dialled = match self.outside.proxy_for(&ticket.target, ticket.target.scheme()) {
            Some(proxy) => upstream_proxy::tunnel(&proxy, &ticket.target).await,
            None => dial(&addresses).await,
        };
        dialled.map(Route::Dialled).map_err(|error| ticket.fail(error))
    }

    /// Carries an opened connection until both sides have finished.
    async fn carry(&self, client: TcpStream, route: Route, ticket: Ticket) {
        let server = match route {
            Route::Broker(addresses) => return self.hand_to_broker(client, addresses, &ticket).await,
            Route::Dialled(server) => server,
        };
        let judge = |name: &str| self.judge_server_name(&ticket, name).is_ok();
        // A host port carries any bytes at all.
        let judge = (!ticket.target.is_local()).then_some(&judge as relay::Judge);
        relay::relay(client, server, &ticket, &self.uploads, judge).await;
    }

    async fn hand_to_broker(&self, client: TcpStream, addresses: Vec<SocketAddr>, ticket: &Ticket) {
        let mut first = [0];
        let Ok(Ok(1)) = tokio::time::timeout(PATIENCE, client.peek(&mut first)).await else { return };
        let client = InspectReader::new(client, |bytes: &[u8]| add(&ticket.sent, bytes.len()));
        let client = InspectWriter::new(client, |bytes: &[u8]| add(&ticket.received, bytes.len()));
        ticket.while_logged(self.impersonate(client, is_tls(first[0]), ticket, addresses)).await;
    }

    /// Serves a connection that a program made with no thought of a proxy.
    pub async fn serve_direct(self: Arc<Self>, mut client: TcpStream) {
        let Ok(arrived) = client.local_addr() else { return };
        let literal = Target { host: arrived.ip().into(), port: arrived.port() };
        let is_plain_loopback = arrived.ip() == Ipv4Addr::LOCALHOST || arrived.ip() == Ipv6Addr::LOCALHOST;
        // The host's server may be on either kind of loopback, whichever the client chose.
        let rules = self.rules();
        let is_host_port = is_plain_loopback
            && rules.rule_for(&literal).is_none()
            && !self.broker.answers_for(&literal)
            && rules.host_ports.contains(&literal.port);
        let target = if is_host_port { Target { host: Host::Name("localhost".into()), ..literal } } else { literal };
        let ticket = self.ticket(target, "direct");
        let pending = self.uploads.begin();
        match self.open(&ticket).await {
            Ok(route) => {
                drop(pending);
                self.carry(client, route, ticket).await;
            }
            Err(_) => drop(client.shutdown().await),
        }
    }
}
