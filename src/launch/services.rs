//! What the launcher serves to a jail, each on its own listener.

use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::OwnedFd;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use nix::sys::resource::Resource::RLIMIT_NOFILE;
use nix::sys::resource::{getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpSocket, TcpStream, UdpSocket};
use tokio::sync::{mpsc, oneshot};

use super::RunningJail;
use super::running::SocketWish;
use super::secrets::Secrets;
use crate::gate::GateServer;
use crate::host::machine::Machine;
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
}

/// Before anything starts, so that a port in use is an error that costs nothing.
pub fn bind_published(plan: &Plan) -> Result<Vec<(u16, OwnedFd)>> {
    let bind =
        |port: u16| std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, port)).map(|listener| (port, listener.into()));
    plan.published()
        .map(|port| {
            bind(port).with_context(|| format!("cannot publish port {port}; free it on the host, or choose another"))
        })
        .collect()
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
async fn dial_inside(wishes: &mpsc::UnboundedSender<SocketWish>, port: u16) -> Option<TcpStream> {
    for ip in [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)] {
        let (sender, answer) = oneshot::channel();
        wishes.send((ip.is_ipv6(), sender)).ok()?;
        let socket = std::net::TcpStream::from(answer.await.ok()??);
        socket.set_nonblocking(true).and_then(|()| socket.set_nodelay(true)).ok()?;
        if let Ok(stream) = TcpSocket::from_std_stream(socket).connect((ip, port).into()).await {
            return Some(stream);
        }
    }
    None
}

impl Services {
    pub(super) fn new(
        plan: &Plan,
        machine: &Machine,
        secrets: Secrets<'_>,
        turns: Option<Turns>,
    ) -> Result<Arc<Services>> {
        let complete =
            |oracle: &OracleJail| anyhow::Ok(OracleJail { policy: secrets.complete(&oracle.policy)?, ..*oracle });
        let oracle = plan.oracle.as_ref().map(complete).transpose()?;
        let Secrets { broker, token, .. } = secrets;
        // Each connection takes two descriptors. The jail has started, and keeps the user's own limit.
        let _ = getrlimit(RLIMIT_NOFILE).and_then(|(_, most)| setrlimit(RLIMIT_NOFILE, most.min(10_240), most));
        let (audit, outside) =
            (Arc::new(Audit::new(&plan.record.dir)), Arc::new(Outside::of(machine, &plan.authorities)));
        let broker = Arc::new(Broker::new(broker, &outside, &audit));
        broker.api.iter().zip(turns).for_each(|(api, turns)| drop(api.turns.set(turns)));
        let gate = plan
            .gate
            .clone()
            .map(|gate| GateServer::start(gate, token.clone(), plan.record.facts.id.clone(), audit.clone()));
        let (names, uploads) = Default::default();
        let egress = Egress {
            rules: plan.rules.clone(),
            outside,
            broker: broker.clone(),
            audit: audit.clone(),
            token,
            names,
            uploads,
        };
        Ok(Arc::new(Services { audit, broker, oracle, egress: Arc::new(egress), gate }))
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

    pub(super) fn publish(&self, listeners: Vec<(u16, OwnedFd)>, running: &RunningJail) -> io::Result<()> {
        for (port, socket) in listeners {
            accept(
                socket,
                (self.egress.clone(), running.wish_for_socket.clone(), port),
                |(egress, wishes, port), visitor| async move {
                    let Some(server) = dial_inside(&wishes, port).await else { return };
                    let target = Target { host: IpAddr::V4(Ipv4Addr::LOCALHOST).into(), port };
                    relay::relay(
                        server,
                        visitor,
                        &Ticket::new(&egress.audit, target, "publish"),
                        &egress.uploads,
                        None,
                    )
                    .await;
                },
            )?;
        }
        Ok(())
    }

    /// Writes the model script, if one was asked for.
    pub fn save_recording(&self) -> Result<()> {
        self.broker.api.as_ref().map_or(Ok(()), |api| api.save_recording())
    }

    /// Gives what the jail sent last a moment to arrive.
    pub(super) async fn drain(&self) {
        self.egress.uploads.finish().await;
        if let Some(gate) = &self.gate {
            gate.drain().await;
        }
    }
}
