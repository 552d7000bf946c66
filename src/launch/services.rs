//! What the launcher serves to a jail, each on its own listener.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::Resource::RLIMIT_NOFILE;
use nix::sys::resource::{getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream, UdpSocket};
use tokio::sync::watch;

use super::running::Remote;
use super::secrets::Secrets;
use super::widen::Widener;
use super::{RunningJail, Signals, control, status};
use crate::config::Origin;
use crate::gate::GateServer;
use crate::host::machine::Machine;
use crate::host::text::say;
use crate::model::{Broker, Caller};
use crate::net::egress::{Egress, Ticket, relay};
use crate::net::{Outside, Target, http};
use crate::plan::{OracleJail, Plan, Service};
use crate::store::audit::Audit;
use crate::workspace::Turns;

pub struct Services {
    pub audit: Arc<Audit>,
    pub broker: Arc<Broker>,
    /// The plan's, with its blanks filled in.
    pub oracle: Option<OracleJail>,
    egress: Arc<Egress>,
    gate: Option<Arc<GateServer>>,
    holds_changes: Option<watch::Receiver<bool>>,
    record: PathBuf,
}

/// A port of the host's and the jail's that it leads to, with the host's listener.
type Publication = ((u16, u16), OwnedFd);

pub fn bind_on_host(port: u16) -> Result<OwnedFd> {
    let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port));
    let remedy = "free it on the host, or choose another, as in --publish HOST:JAIL";
    Ok(listener.with_context(|| format!("cannot publish port {port}; {remedy}"))?.into())
}

/// Before anything starts, so that a port in use is an error that costs nothing.
pub fn bind_published(plan: &Plan) -> Result<Vec<Publication>> {
    let mut bound = Vec::new();
    for (host, jail) in plan.published() {
        match bind_on_host(host) {
            // Another session in this folder may well have it.
            Err(error) if plan.is_published_from_before(host) => say(format_args!("{error:#}. Going on without it")),
            listener => bound.push(((host, jail), listener?)),
        }
    }
    Ok(bound)
}

/// On a shared loopback the jail may connect to its own ports, and would find there a server of the host's.
pub fn check_own_ports(plan: &Plan) -> Result<()> {
    for &port in &plan.policy.shared.own_ports {
        let addresses: [SocketAddr; 2] = [(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()];
        let is_free = std::net::TcpStream::connect(&addresses[..]).is_err();
        ensure!(is_free, "cannot publish port {port}; free it on the host, or choose another");
    }
    Ok(())
}

fn tcp_listener(socket: OwnedFd) -> io::Result<TcpListener> {
    let listener = std::net::TcpListener::from(socket);
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

fn accept<S: Clone + Send + 'static, F: Future<Output = ()> + Send + 'static>(
    socket: OwnedFd,
    server: S,
    serve: fn(S, TcpStream) -> F,
) -> io::Result<()> {
    tcp_listener(socket)
        .map(|listener| drop(tokio::spawn(http::accept(listener, move |client| serve(server.clone(), client)))))
}

/// Connects to a server on the jail's loopback, of either family.
async fn dial_inside(jail: &Remote, port: u16) -> Option<TcpStream> {
    for ip in jail.localhost {
        if let Ok(stream) = jail.socket(ip.is_ipv6()).await.ok()?.connect((ip, port).into()).await {
            return Some(stream);
        }
    }
    None
}

/// Leads each visitor of the host's `listener` to the jail's `port`.
pub fn publish(listener: OwnedFd, port: u16, egress: &Arc<Egress>, jail: &Remote) -> io::Result<()> {
    accept(listener, (egress.clone(), jail.clone(), port), |(egress, jail, port), visitor| async move {
        let Some(server) = dial_inside(&jail, port).await else { return };
        let ticket =
            Ticket::new(&egress.audit, Target { host: IpAddr::V4(Ipv4Addr::LOCALHOST).into(), port }, "publish");
        relay::relay(server, visitor, &ticket, &egress.uploads, None).await;
    })
}

impl Services {
    pub(super) fn new(
        plan: &Plan,
        machine: &Machine,
        secrets: Secrets<'_>,
        turns: Option<Turns>,
    ) -> Result<Arc<Services>> {
        let complete = |oracle: &OracleJail| {
            anyhow::Ok(OracleJail { policy: secrets.complete(&oracle.policy)?, ..oracle.clone() })
        };
        let oracle = plan.oracle.as_ref().map(complete).transpose()?;
        let Secrets { broker, token, .. } = secrets;
        // Each connection takes two descriptors. The jail has started, and keeps the user's own limit.
        let _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most.min(10_240), most));
        let (audit, outside) =
            (Arc::new(Audit::new(&plan.record.dir)), Arc::new(Outside::of(machine, &plan.authorities)));
        let broker = Arc::new(Broker::new(broker, &outside, &audit));
        let holds_changes = turns.as_ref().map(Turns::holds_changes);
        broker.api.iter().zip(turns).for_each(|(api, turns)| drop(api.turns.set(turns)));
        let gate = plan
            .gate
            .clone()
            .map(|gate| GateServer::start(gate, token.clone(), plan.record.facts.id.clone(), audit.clone()));
        let (names, uploads, blocked) = Default::default();
        let egress = Egress {
            rules: Mutex::new(plan.rules.clone().into()),
            blocked,
            may_widen: plan.may_widen(),
            outside,
            broker: broker.clone(),
            audit: audit.clone(),
            token,
            names,
            uploads,
        };
        let record = plan.record.dir.clone();
        Ok(Arc::new(Services { audit, broker, oracle, egress: Arc::new(egress), gate, holds_changes, record }))
    }

    /// The broker and the oracle of a plan whose agent is not started.
    pub fn for_oracle(plan: &Plan, batch: Option<Arc<crate::model::batch_link::Link>>) -> Result<Arc<Services>> {
        let machine = Machine::current()?;
        super::scaffold::make_folders(plan)?;
        Services::new(plan, &machine, Secrets::gather(plan, &machine, batch)?, None)
    }

    pub(super) fn serve(&self, services: &[Service], listeners: Vec<(usize, OwnedFd)>) -> io::Result<()> {
        for (index, socket) in listeners {
            rustix::io::ioctl_fionbio(&socket, true)?;
            match services.get(index) {
                Some(Service::Proxy) => accept(socket, self.egress.clone(), Egress::serve_proxy)?,
                Some(Service::Direct) => accept(socket, self.egress.clone(), Egress::serve_direct)?,
                Some(Service::Gate) => {
                    accept(socket, self.gate.clone().ok_or(io::ErrorKind::NotFound)?, GateServer::serve)?
                }
                Some(Service::Broker) => drop(tokio::spawn(self.api_server(socket, Caller::Agent)?)),
                Some(Service::Dns) => {
                    drop(tokio::spawn(self.egress.clone().serve_dns(UdpSocket::from_std(socket.into())?)))
                }
                None => {}
            }
        }
        Ok(())
    }

    /// Serves the model's API on `socket` for as long as it is polled.
    pub fn api_server(&self, socket: OwnedFd, caller: Caller) -> io::Result<impl Future<Output = ()> + use<>> {
        let api = self.broker.api.clone().ok_or(io::ErrorKind::NotFound)?;
        Ok(http::accept(tcp_listener(socket)?, move |client| {
            let api = api.clone();
            http::serve(client, move |request| api.clone().answer(request.map(http::boxed), caller))
        }))
    }

    /// Serves the user's side of the jail: its published ports, its status, and `allow`, `shell` and `stop`.
    pub(super) fn attend(
        &self,
        plan: &Plan,
        published: Vec<Publication>,
        running: &RunningJail,
        signals: &Signals,
    ) -> Result<()> {
        let (egress, jail) = (self.egress.clone(), running.remote.clone());
        let pairs = published.iter().map(|(pair, _)| *pair).collect();
        published.into_iter().try_for_each(|((_, port), listener)| publish(listener, port, &egress, &jail))?;
        if let Some(file) = plan.status_on_host() {
            tokio::spawn(status::keep_current(file, egress.clone(), self.holds_changes.clone()));
        }
        // A saved rule is not copied, so that removing it removes it from a resumed session too.
        let own = plan.allowances.iter().filter(|(_, origin)| !matches!(origin, Origin::Saved(_)));
        let own = Vec::from_iter(own.map(|(allowance, _)| allowance.clone()));
        if plan.may_widen() && !own.is_empty() {
            let _ = control::keep_for_resume(&plan.record, &own);
        }
        let widener = Widener::new(plan, egress.clone(), jail.clone(), pairs).into();
        control::Server { egress, jail, widener, signals: signals.sender.clone() }.start(&self.record);
        Ok(())
    }

    /// Whether the jail was refused anything that the user could allow.
    pub(super) fn has_blocked(&self) -> bool {
        !self.egress.blocked.under(&self.egress.rules()).is_empty()
    }

    /// Writes the model script, if one was asked for.
    pub fn save_recording(&self) -> Result<()> {
        self.broker.api.as_ref().map_or(Ok(()), |api| api.save_recording())
    }

    /// Gives what the jail sent last a moment to arrive.
    pub(super) async fn drain(&self) {
        self.egress.uploads.finish().await;
        control::close(&self.record, self.egress.blocked.under(&self.egress.rules()));
        if let Some(gate) = &self.gate {
            gate.drain().await;
        }
    }
}
