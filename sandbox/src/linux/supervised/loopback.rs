//! The jail's part of the host's loopback. What the jail calls localhost is an address in 127/8 that no other jail
//! has, so two jails can use one port, and a server of the host's on 127.0.0.1 is out of reach.
//!
//! A server that listens on every address would answer there too. So the supervisor first takes the same port on
//! a spare address, which the kernel refuses if there is such a server, and holds it while it connects or sends.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener, UdpSocket};

use std::os::fd::{AsRawFd, OwnedFd};

use nix::errno::Errno;

#[derive(Debug, Clone, Copy)]
pub struct Loopback {
    pub main: Ipv4Addr,
    /// For servers that listen on IPv6 alone, which may share a port with one on IPv4.
    pub for_ipv6: Ipv4Addr,
    spare: Ipv4Addr,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Destination {
    /// A port of the host's that the policy allows, at this address.
    Host(SocketAddr),
    Jail,
}

/// Whether a program means this machine by `ip`.
pub fn is_local(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback() || ip.to_canonical().is_unspecified()
}

pub fn destination(asked: SocketAddr, host_ports: &BTreeSet<u16>) -> nix::Result<Destination> {
    let ip = asked.ip().to_canonical();
    let is_localhost = ip.is_unspecified() || ip == Ipv4Addr::LOCALHOST || ip.is_ipv6();
    match is_local(ip) {
        false => Err(Errno::ENETUNREACH),
        true if is_localhost && host_ports.contains(&asked.port()) => Ok(Destination::Host(asked)),
        true => Ok(Destination::Jail),
    }
}

impl Loopback {
    pub fn of_slot(number: u16) -> Loopback {
        let address =
            |last: u32| Ipv4Addr::from_bits(Ipv4Addr::new(127, 180, 0, 0).to_bits() + u32::from(number) * 4 + last);
        Loopback { main: address(1), for_ipv6: address(2), spare: address(3) }
    }

    pub fn addresses(&self) -> [IpAddr; 2] {
        [self.main.into(), self.for_ipv6.into()]
    }

    /// Where the jail's server on `port` is, for a client that asks for `ip`.
    pub fn server(&self, ip: IpAddr, port: u16, is_stream: bool) -> Ipv4Addr {
        let at = (self.for_ipv6, port);
        let is_taken = || if is_stream { TcpListener::bind(at).is_err() } else { UdpSocket::bind(at).is_err() };
        if ip.to_canonical().is_ipv6() && is_taken() { self.for_ipv6 } else { self.main }
    }

    /// Sends one datagram to the jail's own socket at `to`. It comes from localhost if `from` is a free port there.
    pub fn deliver(&self, from: u16, to: SocketAddr, data: &[u8]) -> nix::Result<()> {
        let reserved = UdpSocket::bind((self.spare, to.port())).map_err(|_| Errno::ECONNREFUSED)?;
        let sender = UdpSocket::bind((Ipv4Addr::LOCALHOST, from));
        let sent =
            sender.as_ref().unwrap_or(&reserved).send_to(data, (self.server(to.ip(), to.port(), false), to.port()));
        sent.map(drop).map_err(|error| Errno::from_raw(error.raw_os_error().unwrap_or(libc::EIO)))
    }
}

/// The ports at which only a server of the jail's can answer, each with the sockets that are connecting to it. The
/// kernel keeps trying for those, and must not find a server that the host has started since.
#[derive(Default)]
pub struct Reservations(BTreeMap<u16, (TcpListener, Vec<OwnedFd>)>);

/// Whether a TCP socket waits for the answer to its `connect`.
pub fn is_connecting(socket: &OwnedFd) -> bool {
    const SYN_SENT: u8 = 2;
    let (mut state, mut length) = (SYN_SENT, 1);
    // SAFETY: the kernel writes no more than `length` bytes of `struct tcp_info`, of which the first is the state.
    unsafe {
        libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, (&raw mut state).cast(), &mut length)
    };
    state == SYN_SENT
}

impl Reservations {
    pub fn add(&mut self, loopback: &Loopback, port: u16, socket: &OwnedFd) -> nix::Result<()> {
        let (_, sockets) = match self.0.entry(port) {
            Entry::Occupied(held) => held.into_mut(),
            Entry::Vacant(free) => {
                free.insert((TcpListener::bind((loopback.spare, port)).map_err(|_| Errno::ECONNREFUSED)?, Vec::new()))
            }
        };
        socket.try_clone().map(|socket| sockets.push(socket)).map_err(|_| Errno::EMFILE)
    }

    /// Frees the ports to which nothing is connecting any more.
    pub fn release(&mut self) {
        self.0.retain(|_, (_, sockets)| {
            sockets.retain(is_connecting);
            !sockets.is_empty()
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_localhost_leads_to_a_host_port_and_nothing_leaves_the_machine() {
        let ask = |address: &str| destination(address.parse().unwrap(), &[5432].into());
        for address in ["127.0.0.1:5432", "[::1]:5432", "[::ffff:127.0.0.1]:5432"] {
            assert_eq!(ask(address), Ok(Destination::Host(address.parse().unwrap())));
        }
        for address in ["127.0.0.1:80", "127.0.0.2:5432", "127.180.0.5:5432", "0.0.0.0:80", "[::]:80"] {
            assert_eq!(ask(address), Ok(Destination::Jail), "{address}");
        }
        for address in ["192.0.2.1:5432", "[2001:db8::1]:5432", "[::ffff:192.0.2.1]:5432", "224.0.0.1:80"] {
            assert_eq!(ask(address), Err(Errno::ENETUNREACH), "{address}");
        }
    }
}
