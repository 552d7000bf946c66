//! The datagram that one of the four calls for sending asks for.

use std::net::SocketAddr;

use nix::errno::Errno;

use super::addresses::{self, Address};
use super::caller::Caller;
use crate::linux::notify::Reply;

const LARGEST: u64 = 65535;
const MOST_PIECES: u64 = 1024;
/// The size of `struct msghdr`, which the length follows in `struct mmsghdr`.
const HEADER: usize = 56;

pub struct Datagram {
    /// A connected socket may leave it out.
    pub to: Option<SocketAddr>,
    pub data: Vec<u8>,
}

fn words(caller: &Caller<'_>, address: u64, count: usize) -> nix::Result<Vec<u64>> {
    Ok(caller.bytes(address, count * 8)?.as_chunks().0.iter().copied().map(u64::from_ne_bytes).collect())
}

impl Datagram {
    /// Of `sendmmsg` it takes the first, and the caller comes again with the rest.
    pub fn of(caller: &Caller<'_>) -> nix::Result<Datagram> {
        let args = caller.call.args;
        let ([name, name_length], pieces) = match caller.call.number {
            libc::SYS_sendto => ([args[4], args[5]], vec![args[1], args[2]]),
            _ => match words(caller, args[1], 4)?[..] {
                [name, length, pieces, count @ ..=MOST_PIECES] => {
                    ([name, length], words(caller, pieces, 2 * count as usize)?)
                }
                _ => return Err(Errno::EMSGSIZE),
            },
        };
        let pieces = pieces.as_chunks().0;
        if pieces.iter().fold(0, |sum: u64, [_, length]| sum.saturating_add(*length)) > LARGEST {
            return Err(Errno::EMSGSIZE);
        }
        let data = pieces.iter().map(|[start, length]| caller.bytes(*start, *length as usize));
        let to = (name != 0 && name_length as i32 != 0)
            .then(|| Address::parse(&addresses::read(caller, name, name_length)?)?.ip());
        Ok(Datagram { to: to.transpose()?, data: data.collect::<nix::Result<Vec<_>>>()?.concat() })
    }

    pub fn report_sent(&self, caller: &Caller<'_>) -> nix::Result<Reply> {
        if caller.call.number != libc::SYS_sendmmsg {
            return Ok(Reply::Done(self.data.len() as i64));
        }
        let length = (self.data.len() as u32).to_ne_bytes();
        caller.write(caller.call.args[1].saturating_add(HEADER as u64), &length).map(|()| Reply::Done(1))
    }
}
