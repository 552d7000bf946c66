//! Keeping the extended attributes of a file that is replaced, as a write in place would.

use std::fs::{File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;

use rustix::fs::{XattrFlags, fgetxattr, flistxattr, fsetxattr};

use crate::host::place::Place;

/// The user's own notes, and who may open the file. Capabilities and signatures vouch for the old content, and go with it.
const KEPT: [&str; 5] =
    ["user.", "com.apple.metadata:", "system.posix_acl_access", "system.nfs4_acl", "security.selinux"];

/// Linux's limit on a value, and on the list of names.
const XATTR_SIZE_MAX: usize = 64 << 10;

fn is_kept(name: &[u8]) -> bool {
    KEPT.iter().any(|start| name.starts_with(start.as_bytes()))
}

fn read_whole(call: impl Fn(&mut [u8]) -> rustix::io::Result<usize>) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0; XATTR_SIZE_MAX];
    let length = call(&mut bytes)?;
    Ok(bytes[..length].to_vec())
}

fn kept_attributes(file: &File) -> Vec<(Vec<u8>, Vec<u8>)> {
    let names = read_whole(|buffer| flistxattr(file, buffer)).unwrap_or_default();
    let with_value = |name: &[u8]| Some((name.to_vec(), read_whole(|buffer| fgetxattr(file, name, buffer)).ok()?));
    names.split(|byte| *byte == 0).filter(|name| is_kept(name)).filter_map(with_value).collect()
}

/// Gives `new` the attributes of `old`, if both are files, and as far as its filesystem takes them. Without the ACL, the
/// group bits of the mode, which were the ACL's mask, would open the file to its whole group.
pub fn inherit(new: &Place, old: &Place) -> io::Result<()> {
    let attributes = old.open().map(|old| kept_attributes(&old)).unwrap_or_default();
    if attributes.is_empty() {
        return Ok(());
    }
    let Ok(new) = new.open() else { return Ok(()) };
    let mode = new.metadata()?.permissions();
    for (name, value) in attributes {
        // Setting a `user.` attribute takes write permission, which setting the ACL may have removed.
        new.set_permissions(Permissions::from_mode(0o600))?;
        let _ = fsetxattr(&new, &name[..], &value, XattrFlags::empty());
    }
    new.set_permissions(mode)
}
