//! Socket addresses, between the kernel's bytes and plain values, and the two calls that take one.

use std::ffi::OsStr;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::errno::Errno;

use super::caller::Caller;

/// The size of `struct sockaddr_storage`.
const LARGEST: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Address {
    Ip(SocketAddr),
    Path(PathBuf),
    Abstract(Vec<u8>),
    /// A Unix socket's family alone, for which `bind` makes up a name.
    Unnamed,
}

impl Address {
    pub fn parse(bytes: &[u8]) -> nix::Result<Address> {
        let (family, rest) = bytes.split_first_chunk().ok_or(Errno::EINVAL)?;
        let with_port = |ip: Option<IpAddr>| {
            let port = rest.first_chunk().copied().map(u16::from_be_bytes);
            ip.zip(port).map(|address| Address::Ip(address.into())).ok_or(Errno::EINVAL)
        };
        match (u16::from_ne_bytes(*family).into(), rest) {
            (libc::AF_INET, _) => with_port(rest.get(2..).and_then(<[u8]>::first_chunk::<4>).map(|ip| (*ip).into())),
            (libc::AF_INET6, _) => with_port(rest.get(6..).and_then(<[u8]>::first_chunk::<16>).map(|ip| (*ip).into())),
            (libc::AF_UNIX, []) => Ok(Address::Unnamed),
            (libc::AF_UNIX, [0, name @ ..]) => Ok(Address::Abstract(name.to_owned())),
            (libc::AF_UNIX, _) => {
                Ok(Address::Path(OsStr::from_bytes(rest.split(|byte| *byte == 0).next().unwrap_or(rest)).into()))
            }
            _ => Err(Errno::EAFNOSUPPORT),
        }
    }

    pub fn ip(self) -> nix::Result<SocketAddr> {
        if let Address::Ip(address) = self { Ok(address) } else { Err(Errno::EAFNOSUPPORT) }
    }

    /// An IPv4 address, in the form that a socket of this family takes.
    pub fn ipv4(ip: Ipv4Addr, port: u16, for_ipv6: bool) -> Address {
        Address::Ip(if for_ipv6 { (ip.to_ipv6_mapped(), port).into() } else { (ip, port).into() })
    }

    pub fn bytes(&self) -> Vec<u8> {
        let with = |family: i32, parts: &[&[u8]]| [&(family as u16).to_ne_bytes()[..], &parts.concat()].concat();
        match self {
            Address::Ip(SocketAddr::V4(at)) => {
                with(libc::AF_INET, &[&at.port().to_be_bytes(), &at.ip().octets(), &[0; 8]])
            }
            Address::Ip(SocketAddr::V6(at)) => {
                with(libc::AF_INET6, &[&at.port().to_be_bytes(), &[0; 4], &at.ip().octets(), &[0; 4]])
            }
            Address::Path(path) => with(libc::AF_UNIX, &[path.as_os_str().as_bytes(), &[0]]),
            Address::Abstract(name) => with(libc::AF_UNIX, &[&[0], name]),
            Address::Unnamed => with(libc::AF_UNIX, &[]),
        }
    }
}

/// The bytes of an address in the caller's memory. The kernel reads `length` as 32 bits.
pub fn read(caller: &Caller<'_>, start: u64, length: u64) -> nix::Result<Vec<u8>> {
    let length = usize::try_from(length as i32).ok().filter(|length| *length <= LARGEST);
    caller.bytes(start, length.ok_or(Errno::EINVAL)?)
}

pub fn bind(socket: &OwnedFd, address: &[u8]) -> nix::Result<()> {
    // SAFETY: the kernel copies as many bytes as `address` has.
    Errno::result(unsafe { libc::bind(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) }).map(drop)
}

pub fn connect(socket: &OwnedFd, address: &[u8]) -> nix::Result<()> {
    // SAFETY: the kernel copies as many bytes as `address` has.
    Errno::result(unsafe { libc::connect(socket.as_raw_fd(), address.as_ptr().cast(), address.len() as u32) }).map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_read_back_and_a_cut_one_is_refused() {
        let ip = |text: &str| Address::Ip(text.parse().unwrap());
        let named = [Address::Path("a/b".into()), Address::Abstract(b"a\0b".into()), Address::Unnamed];
        for address in [ip("127.0.0.1:80"), ip("[::1]:443")].into_iter().chain(named) {
            assert_eq!(Address::parse(&address.bytes()), Ok(address));
        }
        assert_eq!(Address::parse(&ip("[::1]:443").bytes()[..20]), Err(Errno::EINVAL));
        assert_eq!(Address::parse(&[0; 16]), Err(Errno::EAFNOSUPPORT));
    }
}
