//! Where an address leads: to this machine, to its own networks, or to the public internet.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Loopback,
    /// Private and link-local networks, cloud metadata services, and all else that is no public host.
    Private,
    Public,
}

pub fn reach(ip: IpAddr) -> Reach {
    match ip.to_canonical() {
        // Dialling the unspecified address reaches this machine.
        ip if ip.is_loopback() || ip.is_unspecified() => Reach::Loopback,
        IpAddr::V4(ip) if is_public_v4(ip) => Reach::Public,
        IpAddr::V6(ip) if is_public_v6(ip) => Reach::Public,
        _ => Reach::Private,
    }
}

fn is_public_v4(ip: Ipv4Addr) -> bool {
    let is_special = matches!(
        ip.octets(),
        // "This network"; carrier-grade NAT, where VPNs and one cloud's metadata live; protocol
        // assignments; Azure's host agent; multicast, reserved and broadcast.
        [0, ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [168, 63, 129, 16] | [224..=255, ..]
    );
    !(is_special || ip.is_loopback() || ip.is_private() || ip.is_link_local())
}

fn is_public_v6(ip: Ipv6Addr) -> bool {
    let embedded = |high: u16, low: u16| is_public_v4((u32::from(high) << 16 | u32::from(low)).into());
    match ip.segments() {
        // NAT64 and 6to4 lead to the IPv4 address that they hold. Teredo hides its own.
        [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => embedded(high, low),
        [0x2001, 0, ..] => false,
        [first, ..] => first >> 13 == 1,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_are_classified_in_every_spelling() {
        let classes = [
            (Reach::Loopback, "127.0.0.1 127.255.0.9 0.0.0.0 ::1 :: ::ffff:127.0.0.1"),
            (
                Reach::Private,
                "10.0.0.1 172.16.0.1 172.31.255.255 192.168.1.1 169.254.169.254 100.100.100.200 168.63.129.16 192.0.0.192",
            ),
            (
                Reach::Private,
                "0.0.0.1 224.0.0.1 255.255.255.255 fe80::1 fd00:ec2::254 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1",
            ),
            (Reach::Private, "64:ff9b::a9fe:a9fe 64:ff9b::7f00:1 2002:a00:1:: 2001::1"),
            (Reach::Public, "203.0.113.7 172.32.0.1 100.128.0.1 2001:db8::1 64:ff9b::cb00:7107"),
        ];
        for (class, addresses) in classes {
            addresses.split(' ').for_each(|text| assert_eq!(reach(text.parse().unwrap()), class, "{text}"));
        }
    }
}
