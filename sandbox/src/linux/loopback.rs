//! The jail's only network interface.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use crate::error::{During, Result, Step};

fn set(socket: BorrowedFd<'_>, name: &str, request: libc::Ioctl, value: &[u8]) -> Result<()> {
    // `struct ifreq`: a name of 16 bytes, then a union of 24.
    let mut ifreq = [0u8; 40];
    ifreq[..name.len()].copy_from_slice(name.as_bytes());
    ifreq[16..16 + value.len()].copy_from_slice(value);
    // SAFETY: each of these requests reads one `ifreq`, and `ifreq` has the size of one.
    nix::Error::result(unsafe { libc::ioctl(socket.as_raw_fd(), request, ifreq.as_ptr()) })
        .map(drop)
        .during(Step::Network)
}

/// Brings loopback up, with its `routes`.
pub fn raise(routes: &[(Ipv4Addr, u8)]) -> Result<()> {
    let socket = UdpSocket::bind(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0)).during(Step::Network)?;
    set(socket.as_fd(), "lo", libc::SIOCSIFFLAGS as _, &((libc::IFF_UP | libc::IFF_LOOPBACK) as i16).to_ne_bytes())?;
    routes.iter().enumerate().try_for_each(|(index, route)| add_route(socket.as_fd(), index, *route))
}

/// Makes every address in a range local, in the network namespace of `socket`.
pub fn add_route(socket: BorrowedFd<'_>, index: usize, (ip, prefix): (Ipv4Addr, u8)) -> Result<()> {
    // `struct sockaddr_in`: the family, a port, the address.
    let address = |ip: Ipv4Addr| [&(libc::AF_INET as u16).to_ne_bytes()[..], &[0, 0], &ip.octets()].concat();
    let (alias, mask) = (format!("lo:{index}"), u32::MAX.checked_shl(32 - u32::from(prefix).min(32)).unwrap_or(0));
    set(socket, &alias, libc::SIOCSIFADDR as _, &address(ip))?;
    set(socket, &alias, libc::SIOCSIFNETMASK as _, &address(mask.into()))
}
