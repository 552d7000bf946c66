//! The jail's DNS. It asks no one: an allowed name gets an address on loopback, any other none.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use indexmap::IndexSet;
use tokio::net::UdpSocket;

use super::blocked::Wanted;
use super::{DNS, Egress};
use crate::host::threads::locked;
use crate::net::{Host, Target, in_hosts_file};

/// Names get the addresses from here up.
const FIRST: Ipv4Addr = Ipv4Addr::new(127, 128, 0, 1);
const NAME_LIMIT: usize = 65_536;
const HEADER: usize = 12;
const TYPE_A: u16 = 1;

/// The names that have been given an address.
#[derive(Debug, Default)]
pub struct Names(IndexSet<Host>);

impl Names {
    fn address_of(&mut self, host: &Host) -> Option<Ipv4Addr> {
        let index = match self.0.get_index_of(host) {
            None if self.0.len() >= NAME_LIMIT => return None,
            known => known.unwrap_or_else(|| self.0.insert_full(host.clone()).0),
        };
        Some((FIRST.to_bits() + index as u32).into())
    }

    pub fn name_at(&self, ip: IpAddr) -> Option<Host> {
        let IpAddr::V4(ip) = ip.to_canonical() else { return None };
        self.0.get_index(ip.to_bits().checked_sub(FIRST.to_bits())? as usize).cloned()
    }
}

/// The reply to a query, or none if it is not one. `lookup` gets the name, and whether its address is wanted.
pub fn answer(packet: &[u8], lookup: impl FnOnce(&Host, bool) -> Option<Ipv4Addr>) -> Option<Vec<u8>> {
    // A standard query with one question.
    let &[_, _, flags @ ..8, _, 0, 1, ..] = packet else { return None };
    let (mut at, mut labels) = (HEADER, Vec::new());
    while let length @ 1.. = usize::from(*packet.get(at)?) {
        // Longer ones are pointers, which a lone question has no use for.
        labels.push(packet.get(at + 1..at + 1 + length).filter(|_| length < 64)?);
        at += 1 + length;
    }
    let question = packet.get(..at + 5)?;
    let wants_address = question[at + 1..at + 3] == TYPE_A.to_be_bytes();
    let is_plain = !labels.iter().any(|label| label.contains(&b'.'));
    let host = str::from_utf8(&labels.join(&b'.')).ok().and_then(|name| name.parse().ok());
    let address =
        host.filter(|host| is_plain && matches!(host, Host::Name(_))).and_then(|host| lookup(&host, wants_address));

    let mut reply = question.to_vec();
    let (code, record) = (if address.is_some() { 0 } else { 3 }, address.filter(|_| wants_address));
    // An authoritative response, recursion available; then the four counts.
    reply[2..HEADER].copy_from_slice(&[0x84 | flags & 1, 0x80 | code, 0, 1, 0, record.is_some().into(), 0, 0, 0, 0]);
    if let Some(address) = record {
        // The question's name, type A, class IN, a minute to live, four bytes.
        reply.extend([0xc0, HEADER as u8, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4]);
        reply.extend(address.octets());
    }
    Some(reply)
}

impl Egress {
    pub async fn serve_dns(self: Arc<Self>, socket: UdpSocket) {
        let mut packet = [0; 1500];
        loop {
            let Ok((length, client)) = socket.recv_from(&mut packet).await else { continue };
            if let Some(reply) = answer(&packet[..length], |host, wants_address| self.lookup(host, wants_address)) {
                let _ = socket.try_send_to(&reply, client);
            }
        }
    }

    fn lookup(&self, host: &Host, wants_address: bool) -> Option<Ipv4Addr> {
        let target = Target { host: host.clone(), port: 443 };
        let name = host.to_string();
        if target.is_local() || name.ends_with(".localhost") {
            return Some(Ipv4Addr::LOCALHOST);
        }
        if self.rules().knows(host) || self.broker.is_always_allowed(&target) {
            return locked(&self.names).address_of(host);
        }
        // One look-up asks several questions; this one stands for them all.
        if wants_address {
            let wanted = Wanted { target: target.clone(), is_lookup: true, addresses: in_hosts_file(host) };
            self.refuse(&self.ticket(target, DNS), wanted, None);
        }
        None
    }
}
