//! A number that no other running jail has. The jail's loopback addresses follow from it, and so does the id of root's.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::path::Path;
use std::time::Duration;

use super::loopback::Loopback;

pub const COUNT: u16 = 600;

pub struct Slot {
    pub number: u16,
    pub loopback: Loopback,
    /// An abstract socket's name, which the kernel frees however its holders end.
    _claim: UnixDatagram,
}

pub fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// A folder gets the same one each time if that is free, so that its kept copy need not change hands.
pub fn usual(folder: &Path) -> u16 {
    (hash(folder) % u64::from(COUNT)) as u16
}

fn claim(name: &str) -> io::Result<UnixDatagram> {
    UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(name)?)
}

/// While the result lives, no other jail changes access lists. Any user can take the name, so the wait is bounded.
pub fn wait_for_turn() -> Option<UnixDatagram> {
    let attempt = |_| claim("brig-lending").inspect_err(|_| std::thread::sleep(Duration::from_millis(2))).ok();
    (0..10_000).find_map(attempt)
}

impl Slot {
    pub fn take(folder: &Path) -> io::Result<Slot> {
        let first = usual(folder);
        for number in (first..COUNT).chain(0..first) {
            match claim(&format!("brig-slot-{number}")) {
                Ok(claim) => return Ok(Slot { number, loopback: Loopback::of_slot(number), _claim: claim }),
                Err(error) if error.kind() == io::ErrorKind::AddrInUse => {}
                Err(error) => return Err(error),
            }
        }
        Err(io::Error::other(format!("{COUNT} jails are running already; end some")))
    }
}
