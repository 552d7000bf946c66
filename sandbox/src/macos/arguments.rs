//! What the kernel tells of how another process was started.

use nix::unistd::Pid;

/// `KERN_PROCARGS2`, which by default gives any process of the same user both. `None` if it is refused.
#[cfg(target_os = "macos")]
pub fn arguments_and_variables(pid: Pid) -> Option<Vec<u8>> {
    /// `ARG_MAX`.
    const MOST_BYTES: usize = 1 << 20;
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid.as_raw()];
    let (mut bytes, mut size) = (vec![0u8; MOST_BYTES], MOST_BYTES);
    // SAFETY: the name has three parts, the call writes no more than `size` bytes, and no new value is given.
    let status =
        unsafe { libc::sysctl(name.as_mut_ptr(), 3, bytes.as_mut_ptr().cast(), &mut size, std::ptr::null_mut(), 0) };
    bytes.truncate(size);
    (status == 0).then_some(bytes)
}

/// Other kernels have no such call.
#[cfg(not(target_os = "macos"))]
pub fn arguments_and_variables(_: Pid) -> Option<Vec<u8>> {
    None
}
