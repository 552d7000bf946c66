//! The jail's sockets. The supervisor makes each one and keeps a duplicate, on which it does the jail's `bind`,
//! `listen` and `connect`. It lets go once a stream socket listens or is connected.
//!
//! `sendmsg` takes an address too, and cannot be done for the jail, since it passes descriptors. So the jail never
//! gets a socket that would obey that address: a UDP socket is shut for sending, and the supervisor sends for it.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use libc::{AF_INET, AF_INET6, AF_NETLINK, AF_UNIX, SOCK_DGRAM, SOCK_SEQPACKET, SOCK_STREAM};
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::socket::{
    self, AddressFamily, Shutdown, SockFlag, SockType, SockaddrStorage, getsockopt, setsockopt, sockopt,
};
use nix::sys::stat::fstat;

use super::addresses::{self, Address};
use super::caller::Caller;
use super::datagrams::Datagram;
use super::loopback::{self, Destination, Loopback, Reservations};
use super::members::{Members, descriptors};
use super::reach::Reach;
use super::slot::Slot;
use super::unix::UnixNames;
use crate::Policy;
use crate::linux::notify::Reply;

const KIND: i32 = 0xf;
/// How many sockets may be noted before the first look for those that the jail has closed.
const SLACK: usize = 128;

struct Socket {
    fd: OwnedFd,
    family: i32,
    is_udp: bool,
    /// Where a connected UDP socket sends.
    peer: Option<SocketAddr>,
}

/// Sockets are known by their inodes.
pub struct Sockets {
    held: BTreeMap<u64, Socket>,
    /// What `getsockname` is to say of a socket that was bound at another address than it asked for.
    names: BTreeMap<u64, Address>,
    next_sweep: usize,
    loopback: Loopback,
    reservations: Reservations,
    unix: UnixNames,
    host_ports: BTreeSet<u16>,
    may_listen: bool,
}

/// Whether the jail may have such a socket, or else the error of a kernel that lacks it, on which programs fall back.
fn judge_kind(family: i32, kind: i32, protocol: i32) -> nix::Result<()> {
    match (family, kind, protocol) {
        (AF_UNIX, SOCK_STREAM | SOCK_SEQPACKET, _) | (AF_NETLINK, _, libc::NETLINK_ROUTE) => Ok(()),
        (AF_INET | AF_INET6, SOCK_STREAM, 0 | libc::IPPROTO_TCP)
        | (AF_INET | AF_INET6, SOCK_DGRAM, 0 | libc::IPPROTO_UDP) => Ok(()),
        _ => Err(Errno::EPROTONOSUPPORT),
    }
}

impl Socket {
    fn new(family: i32, kind: i32, protocol: i32) -> nix::Result<Socket> {
        judge_kind(family, kind & KIND, protocol)?;
        // SAFETY: the call takes numbers, and returns a new descriptor that nothing else knows.
        let fd =
            unsafe { OwnedFd::from_raw_fd(Errno::result(libc::socket(family, kind | libc::SOCK_CLOEXEC, protocol))?) };
        let is_udp = family != AF_NETLINK && kind & KIND == SOCK_DGRAM;
        let socket = Socket { fd, family, is_udp, peer: None };
        if socket.is_ip() {
            // Only CAP_NET_RAW can undo this.
            setsockopt(&socket.fd, sockopt::BindToDevice, &"lo".into())?;
        }
        if is_udp {
            // It reports ENOTCONN, and takes effect all the same, for good.
            let _ = socket::shutdown(socket.fd.as_raw_fd(), Shutdown::Write);
        }
        Ok(socket)
    }

    fn is_ip(&self) -> bool {
        [AF_INET, AF_INET6].contains(&self.family)
    }

    /// 0 until it is bound.
    fn port(&self) -> nix::Result<u16> {
        let own: SockaddrStorage = socket::getsockname(self.fd.as_raw_fd())?;
        own.as_sockaddr_in().map(|it| it.port()).or(own.as_sockaddr_in6().map(|it| it.port())).ok_or(Errno::EINVAL)
    }

    /// The jail's addresses are IPv4 ones, so an IPv6 socket must take those too.
    fn address(&self, ip: Ipv4Addr, port: u16) -> Vec<u8> {
        if self.family == AF_INET6 {
            // A socket that is bound refuses, and has had it done.
            let _ = setsockopt(&self.fd, sockopt::Ipv6V6Only, &false);
        }
        Address::ipv4(ip, port, self.family == AF_INET6).bytes()
    }

    /// Never waits, whatever the socket's mode.
    fn connect(&self, address: &[u8]) -> nix::Result<Reply> {
        let flags = OFlag::from_bits_retain(fcntl(&self.fd, FcntlArg::F_GETFL)?);
        fcntl(&self.fd, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
        let mut result = addresses::connect(&self.fd, address);
        // On loopback the answer has mostly come already, and a second call fetches it.
        if result == Err(Errno::EINPROGRESS) && !loopback::is_connecting(&self.fd) {
            result = addresses::connect(&self.fd, address);
        }
        fcntl(&self.fd, FcntlArg::F_SETFL(flags))?;
        match result {
            Err(Errno::EINPROGRESS | Errno::EALREADY | Errno::EAGAIN) if !flags.contains(OFlag::O_NONBLOCK) => {
                Ok(Reply::Later)
            }
            result => result.map(|()| Reply::Done(0)),
        }
    }
}

/// A datagram pair would send to any address. A sequenced pair keeps the bounds of messages too, and does not.
fn make_pair(caller: &Caller<'_>) -> nix::Result<Reply> {
    let (call, flags) = (&caller.call, caller.call.int(1) & !KIND);
    let wanted = SockFlag::from_bits(flags).ok_or(Errno::EINVAL)? | SockFlag::SOCK_CLOEXEC;
    let (one, other) = socket::socketpair(AddressFamily::Unix, SockType::SeqPacket, None, wanted)?;
    let numbers = [call.hand_in(&one, flags)?, call.hand_in(&other, flags)?];
    caller.write(call.args[3], numbers.map(i32::to_ne_bytes).as_flattened()).map(|()| Reply::Done(0))
}

/// The address that `bind` or `connect` is given.
fn given_address(caller: &Caller<'_>) -> nix::Result<Vec<u8>> {
    addresses::read(caller, caller.call.args[1], caller.call.args[2])
}

impl Sockets {
    pub fn new(policy: &Policy, slot: &Slot) -> io::Result<Sockets> {
        Ok(Sockets {
            held: BTreeMap::new(),
            names: BTreeMap::new(),
            next_sweep: SLACK,
            loopback: slot.loopback,
            reservations: Reservations::default(),
            unix: UnixNames::new(slot.number)?,
            host_ports: policy.shared.host_ports.iter().copied().collect(),
            may_listen: policy.allow_binding,
        })
    }

    pub fn forget_all(&mut self) {
        (self.held, self.reservations) = Default::default();
    }

    pub fn release_ports(&mut self) {
        self.reservations.release();
    }

    pub fn allow_host_port(&mut self, port: u16) {
        self.host_ports.insert(port);
    }

    pub fn answer(&mut self, caller: &Caller<'_>, reach: &Reach, members: &Members) -> nix::Result<Reply> {
        match caller.call.number {
            libc::SYS_socket => return self.make(caller, members),
            libc::SYS_socketpair => return make_pair(caller),
            libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg if !self.held.values().any(|it| it.is_udp) => {
                return Ok(Reply::Continue);
            }
            _ => {}
        }
        let stat = fstat(caller.descriptor(caller.call.int(0))?)?;
        if stat.st_mode & libc::S_IFMT != libc::S_IFSOCK {
            return Err(Errno::ENOTSOCK);
        }
        let inode = stat.st_ino;
        match caller.call.number {
            libc::SYS_getsockname => self.tell_name(inode, caller),
            libc::SYS_sendto | libc::SYS_sendmsg | libc::SYS_sendmmsg => self.send(inode, caller),
            libc::SYS_listen => self.listen(inode, caller.call.int(1)),
            libc::SYS_connect => self.connect(inode, caller, reach),
            _ => match self.bind(inode, caller, reach) {
                // The port may be taken only by our duplicate of a socket that the jail has closed.
                Err(Errno::EADDRINUSE) => {
                    self.sweep(members);
                    self.bind(inode, caller, reach)
                }
                bound => bound,
            },
        }
    }

    fn make(&mut self, caller: &Caller<'_>, members: &Members) -> nix::Result<Reply> {
        if self.held.len() + self.names.len() >= self.next_sweep {
            self.sweep(members);
        }
        let call = &caller.call;
        let socket = Socket::new(call.int(0), call.int(1), call.int(2))?;
        let (inode, number) = (fstat(&socket.fd)?.st_ino, call.hand_in(&socket.fd, call.int(1))?);
        self.held.insert(inode, socket);
        Ok(Reply::Done(number.into()))
    }

    /// Forgets the sockets that no process of the jail has any more.
    fn sweep(&mut self, members: &Members) {
        let all = members.all().into_iter().flat_map(|member| descriptors(member.pid.as_raw()));
        let inode = |target: &str| target.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok();
        let open: BTreeSet<u64> = all.filter_map(|(_, target)| inode(target.to_str()?)).collect();
        self.held.retain(|inode, _| open.contains(inode));
        self.names.retain(|inode, _| open.contains(inode));
        self.next_sweep = 2 * (self.held.len() + self.names.len()) + SLACK;
    }

    fn bind(&mut self, inode: u64, caller: &Caller<'_>, reach: &Reach) -> nix::Result<Reply> {
        let (socket, bytes) = (self.held.get(&inode).ok_or(Errno::EINVAL)?, given_address(caller)?);
        match socket.family {
            AF_NETLINK => addresses::bind(&socket.fd, &bytes)?,
            AF_UNIX => {
                let address = Address::parse(&bytes)?;
                self.unix.bind(&socket.fd, &address, caller, reach)?;
                self.names.extend((address != Address::Unnamed).then_some((inode, address)));
            }
            _ => self.bind_ip(inode, Some(Address::parse(&bytes)?.ip()?))?,
        }
        Ok(Reply::Done(0))
    }

    /// Without an address it does what the kernel does for a socket that is used unbound.
    fn bind_ip(&mut self, inode: u64, asked: Option<SocketAddr>) -> nix::Result<()> {
        let socket = self.held.get(&inode).ok_or(Errno::EINVAL)?;
        let any = if socket.family == AF_INET6 { ([0u16; 8], 0).into() } else { ([0u8; 4], 0).into() };
        let asked = match asked {
            None if self.names.contains_key(&inode) => return Ok(()),
            _ if !self.may_listen && !socket.is_udp => return Err(Errno::EACCES),
            Some(asked) if !loopback::is_local(asked.ip()) => return Err(Errno::EADDRNOTAVAIL),
            asked => asked.unwrap_or(any),
        };
        let ip = asked.ip().to_canonical();
        let is_ipv6_alone = ip.is_ipv6() && (ip.is_loopback() || getsockopt(&socket.fd, sockopt::Ipv6V6Only)?);
        let own = if is_ipv6_alone { self.loopback.for_ipv6 } else { self.loopback.main };
        addresses::bind(&socket.fd, &socket.address(own, asked.port()))?;
        self.names.insert(inode, Address::Ip((asked.ip(), socket.port()?).into()));
        Ok(())
    }

    fn listen(&mut self, inode: u64, backlog: i32) -> nix::Result<Reply> {
        match self.held.get(&inode) {
            Some(socket) if socket.is_ip() => self.bind_ip(inode, None)?,
            Some(_) => {}
            // A second `listen` would only change the backlog.
            None => return self.names.get(&inode).map(|_| Reply::Done(0)).ok_or(Errno::EINVAL),
        }
        // SAFETY: the call takes numbers. nix's wrapper refuses a backlog that the kernel would only lower.
        Errno::result(unsafe { libc::listen(self.held[&inode].fd.as_raw_fd(), backlog) })?;
        self.held.remove(&inode);
        Ok(Reply::Done(0))
    }

    fn connect(&mut self, inode: u64, caller: &Caller<'_>, reach: &Reach) -> nix::Result<Reply> {
        let (socket, bytes) = (self.held.get(&inode).ok_or(Errno::EISCONN)?, given_address(caller)?);
        let result = match socket.family {
            AF_NETLINK => return addresses::connect(&socket.fd, &bytes).map(|()| Reply::Done(0)),
            AF_UNIX => {
                let (address, _file) = self.unix.destination(&Address::parse(&bytes)?, caller, reach)?;
                socket.connect(&address)
            }
            _ if socket.is_udp => return self.connect_udp(inode, Address::parse(&bytes)?.ip()?),
            _ => self.connect_tcp(inode, Address::parse(&bytes)?.ip()?),
        };
        if let Ok(Reply::Done(_)) | Err(Errno::EINPROGRESS) = result {
            self.held.remove(&inode);
        }
        result
    }

    fn connect_tcp(&mut self, inode: u64, asked: SocketAddr) -> nix::Result<Reply> {
        let (socket, port) = (&self.held[&inode], asked.port());
        match loopback::destination(asked, &self.host_ports)? {
            Destination::Host(address) => socket.connect(&Address::Ip(address).bytes()),
            Destination::Jail => {
                self.reservations.add(&self.loopback, port, &socket.fd)?;
                let result = socket.connect(&socket.address(self.loopback.server(asked.ip(), port, true), port));
                self.reservations.release();
                result
            }
        }
    }

    /// The socket itself cannot send, so to the kernel this only says whose datagrams it takes.
    fn connect_udp(&mut self, inode: u64, asked: SocketAddr) -> nix::Result<Reply> {
        loopback::destination(asked, &BTreeSet::new())?;
        self.bind_ip(inode, None)?;
        let socket = self.held.get_mut(&inode).ok_or(Errno::EBADF)?;
        socket.peer = Some(asked);
        socket.connect(&socket.address(Ipv4Addr::LOCALHOST, asked.port()))
    }

    fn send(&mut self, inode: u64, caller: &Caller<'_>) -> nix::Result<Reply> {
        // No socket of the jail's would obey an address, whichever the descriptor holds by then.
        let Some(socket) = self.held.get(&inode).filter(|socket| socket.is_udp) else { return Ok(Reply::Continue) };
        let datagram = Datagram::of(caller)?;
        let to = datagram.to.or(socket.peer).ok_or(Errno::EDESTADDRREQ)?;
        loopback::destination(to, &BTreeSet::new())?;
        self.bind_ip(inode, None)?;
        self.loopback.deliver(self.held[&inode].port()?, to, &datagram.data)?;
        datagram.report_sent(caller)
    }

    /// Connecting a UDP socket gives it a source address of its peer's kind. `getaddrinfo` aborts on any other.
    fn name(&self, inode: u64) -> Option<Vec<u8>> {
        let name = self.names.get(&inode)?;
        let source = match (name, self.held.get(&inode)) {
            (Address::Ip(own), Some(Socket { peer: Some(peer), family, .. })) if own.ip().is_unspecified() => {
                if peer.ip().to_canonical().is_ipv4() {
                    Address::ipv4(Ipv4Addr::LOCALHOST, own.port(), *family == AF_INET6)
                } else {
                    Address::Ip((Ipv6Addr::LOCALHOST, own.port()).into())
                }
            }
            _ => return Some(name.bytes()),
        };
        Some(source.bytes())
    }

    fn tell_name(&self, inode: u64, caller: &Caller<'_>) -> nix::Result<Reply> {
        let Some(name) = self.name(inode) else { return Ok(Reply::Continue) };
        let [_, buffer, length, ..] = caller.call.args;
        let room = u32::from_ne_bytes(caller.bytes(length, 4)?.try_into().map_err(|_| Errno::EFAULT)?);
        caller.write(buffer, &name[..name.len().min(room as usize)])?;
        caller.write(length, &(name.len() as u32).to_ne_bytes()).map(|()| Reply::Done(0))
    }
}
