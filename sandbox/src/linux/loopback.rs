//! The jail's only network interface.

use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::os::fd::AsRawFd;

use crate::error::{During, Result, Step};

/// Brings loopback up, and gives it each range of `routes`: every address in a range is then local.
pub fn raise(routes: &[(Ipv4Addr, u8)]) -> Result<()> {
    let socket = UdpSocket::bind(SocketAddrV4::new(Ipv4Addr::UNSPECIFIED, 0)).during(Step::Network)?;
    let set = |name: &str, request: libc::Ioctl, value: &[u8]| -> Result<()> {
        // `struct ifreq`: a name of 16 bytes, then a union of 24.
        let mut ifreq = [0u8; 40];
        ifreq[..name.len()].copy_from_slice(name.as_bytes());
        ifreq[16..16 + value.len()].copy_from_slice(value);
        // SAFETY: each of these requests reads one `ifreq`, and `ifreq` has the size of one.
        nix::Error::result(unsafe { libc::ioctl(socket.as_raw_fd(), request, ifreq.as_ptr()) })
            .map(drop)
            .during(Step::Network)
    };
    // `struct sockaddr_in`: the family, a port, the address.
    let address = |ip: Ipv4Addr| [&(libc::AF_INET as u16).to_ne_bytes()[..], &[0, 0], &ip.octets()].concat();

    set("lo", libc::SIOCSIFFLAGS as _, &((libc::IFF_UP | libc::IFF_LOOPBACK) as i16).to_ne_bytes())?;
    for (index, (ip, prefix)) in routes.iter().enumerate() {
        let (alias, mask) = (format!("lo:{index}"), u32::MAX.checked_shl(32 - u32::from(*prefix).min(32)).unwrap_or(0));
        set(&alias, libc::SIOCSIFADDR as _, &address(*ip))?;
        set(&alias, libc::SIOCSIFNETMASK as _, &address(mask.into()))?;
    }
    Ok(())
}
