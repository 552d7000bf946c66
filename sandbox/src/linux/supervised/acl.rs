//! POSIX access lists, with which root lets one more user into a folder without taking it from its owner.

use std::os::fd::OwnedFd;

use super::caller::by_descriptor;

const ACCESS: &str = "system.posix_acl_access";

const VERSION: u32 = 2;
const OWNER: u16 = 0x01;
const USER: u16 = 0x02;
const OWNING_GROUP: u16 = 0x04;
const MASK: u16 = 0x10;
const OTHERS: u16 = 0x20;
const NO_ID: u32 = u32::MAX;

/// The rights that are in effect. The kernel's mask follows from them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Acl {
    pub owner: u16,
    group: u16,
    others: u16,
    /// The tag, id and rights of each named user and group.
    named: Vec<(u16, u32, u16)>,
}

impl Acl {
    pub fn of_mode(mode: u32) -> Acl {
        let [owner, group, others] = [6, 3, 0].map(|shift| (mode >> shift & 7) as u16);
        Acl { owner, group, others, named: Vec::new() }
    }

    pub fn read(file: &OwnedFd) -> Option<Acl> {
        let mut bytes = vec![0; 8192];
        let length = rustix::fs::getxattr(by_descriptor(file), ACCESS, &mut bytes[..]).ok()?;
        Acl::parse(&bytes[..length])
    }

    fn parse(bytes: &[u8]) -> Option<Acl> {
        let entry = |&[a, b, c, d, e, f, g, h]: &[u8; 8]| {
            (u16::from_le_bytes([a, b]), u32::from_le_bytes([e, f, g, h]), u16::from_le_bytes([c, d]))
        };
        let entries = Vec::from_iter(bytes.strip_prefix(&VERSION.to_le_bytes())?.as_chunks().0.iter().map(entry));
        let rights = |wanted| entries.iter().find(|(tag, ..)| *tag == wanted).map(|(.., rights)| *rights);
        let (mask, others) = (rights(MASK).unwrap_or(7), rights(OTHERS)?);
        let named = entries.iter().filter(|(tag, ..)| ![OWNER, OWNING_GROUP, MASK, OTHERS].contains(tag));
        let named = named.map(|(tag, id, rights)| (*tag, *id, rights & mask)).collect();
        // `chmod +x` sets only the mask, and means the group too.
        let group = (rights(OWNING_GROUP)? | others & rights(MASK).unwrap_or(0) & 1) & mask;
        Some(Acl { owner: rights(OWNER)?, group, others, named })
    }

    /// Without a named entry it has no mask, and the kernel makes a plain mode of it.
    fn bytes(&self) -> Vec<u8> {
        let mut entries =
            vec![(OWNER, NO_ID, self.owner), (OWNING_GROUP, NO_ID, self.group), (OTHERS, NO_ID, self.others)];
        let mask = self.named.iter().fold(self.group, |mask, (.., rights)| mask | rights);
        entries.extend(self.named.iter().copied().chain((!self.is_plain()).then_some((MASK, NO_ID, mask))));
        entries.sort();
        let entry = |(tag, id, rights): (u16, u32, u16)| {
            [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
        };
        VERSION.to_le_bytes().into_iter().chain(entries.into_iter().flat_map(entry)).collect()
    }

    pub fn write(&self, file: &OwnedFd) -> rustix::io::Result<()> {
        rustix::fs::setxattr(by_descriptor(file), ACCESS, &self.bytes(), rustix::fs::XattrFlags::empty())
    }

    fn is_plain(&self) -> bool {
        self.named.is_empty()
    }

    /// Whether anyone but the owner may enter this folder, named users aside.
    pub fn lets_others_in(&self) -> bool {
        (self.group | self.others) & 1 != 0
    }

    pub fn names(&self, user: u32) -> bool {
        self.named.iter().any(|(tag, id, _)| (*tag, *id) == (USER, user))
    }

    pub fn without(mut self, user: u32) -> Acl {
        self.named.retain(|(tag, id, _)| (*tag, *id) != (USER, user));
        self
    }

    pub fn with(self, user: u32, rights: u16) -> Acl {
        let mut acl = self.without(user);
        acl.named.push((USER, user, rights));
        acl
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_the_mode_again_once_the_last_user_has_left() {
        for mode in [0o700, 0o644, 0o750, 0o600, 0o444, 0o775] {
            let shared = Acl::parse(&Acl::of_mode(mode).with(7, 7).with(9, 1).bytes()).unwrap();
            let left = Acl::parse(&shared.without(7).bytes()).unwrap();
            assert!(left.names(9) && !left.names(7));
            assert_eq!(Acl::parse(&left.without(9).bytes()), Some(Acl::of_mode(mode)));
        }
    }
}
