//! The system-call filter: a short list of what is denied, since loading costs time by the rule.
//!
//! Calls that need a capability, such as loading a module or setting the clock, are not listed: the
//! command has none, and the rule on user namespaces keeps it from gaining any.

use std::collections::BTreeMap;

use libc::c_long;
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule, sock_filter,
};

use crate::error::{Error, Result, Step};
use crate::switches::checkpoint;

/// `file_setattr`, of Linux 6.17. Higher numbers answer ENOSYS until someone has read what they do.
/// That covers the x32 numbering as well, which starts at 0x4000_0000.
const NEWEST_REVIEWED: u32 = 469;
/// These have one number on every architecture, and libc does not name them on all.
pub const FCHMODAT2: c_long = 452;
const OPEN_TREE_ATTR: c_long = 467;

/// Answered with EPERM.
const DENIED: &[c_long] = &[
    // Changing or leaving the file tree. These need a capability too; here two walls are worth it.
    libc::SYS_mount,
    libc::SYS_umount2,
    libc::SYS_pivot_root,
    libc::SYS_fsopen,
    libc::SYS_open_tree,
    OPEN_TREE_ATTR,
    libc::SYS_move_mount,
    libc::SYS_mount_setattr,
    libc::SYS_setns,
    libc::SYS_open_by_handle_at,
    // The keyrings and the kernel's log belong to no namespace.
    libc::SYS_keyctl,
    libc::SYS_add_key,
    libc::SYS_request_key,
    libc::SYS_syslog,
    // Large parts of the kernel that some hosts open to any user, and that exploits favour.
    libc::SYS_bpf,
    libc::SYS_perf_event_open,
    libc::SYS_userfaultfd,
    libc::SYS_fanotify_init,
];

/// Denied too, unless a process may trace any other. Debuggers do without them, and `tracing` judges the rest.
const STEERING: &[c_long] = &[libc::SYS_process_vm_writev, libc::SYS_pidfd_getfd];

/// Answered with ENOSYS, so that programs fall back to a call that a filter can read.
const ABSENT: &[c_long] = &[
    // Its flags lie behind a pointer.
    libc::SYS_clone3,
    // Its operations pass no filter at all.
    libc::SYS_io_uring_setup,
];

/// The calls that set a mode, each with the mode's argument and, for those that only sometimes
/// create a file, the flags' argument.
const MODE_SETTERS: &[(c_long, u8, Option<u8>)] = &[
    (libc::SYS_fchmod, 1, None),
    (libc::SYS_fchmodat, 2, None),
    (FCHMODAT2, 2, None),
    (libc::SYS_mknodat, 2, None),
    (libc::SYS_openat, 3, Some(2)),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_chmod, 1, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mknod, 1, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_creat, 1, None),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_open, 2, Some(1)),
];

#[derive(Clone, Copy, Default)]
pub struct Options {
    /// For a jail whose files land as root's. `nosuid` protects only the jail's own view.
    pub deny_setuid: bool,
    pub may_trace_any: bool,
}

type Built<T> = std::result::Result<T, BackendError>;

/// The kernel reads each of these arguments as 32 bits, so the filter must ignore the upper half too.
fn argument(index: u8, comparison: SeccompCmpOp, value: u32) -> Built<SeccompCondition> {
    SeccompCondition::new(index, SeccompCmpArgLen::Dword, comparison, value.into())
}

fn has_bits(index: u8, bits: u32) -> Built<SeccompCondition> {
    argument(index, SeccompCmpOp::MaskedEq(bits.into()), bits)
}

fn rules(Options { deny_setuid, may_trace_any }: Options) -> Built<BTreeMap<i64, Vec<SeccompRule>>> {
    let denied = DENIED.iter().chain(STEERING.iter().filter(|_| !may_trace_any));
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> = denied.map(|call| (*call, Vec::new())).collect();
    let mut deny_when = |call: c_long, all_of: Vec<SeccompCondition>| {
        SeccompRule::new(all_of).map(|rule| rules.entry(call).or_default().push(rule))
    };

    // Every other kind of namespace needs the capabilities that only a new user namespace would give.
    for call in [libc::SYS_clone, libc::SYS_unshare] {
        deny_when(call, vec![has_bits(0, libc::CLONE_NEWUSER as u32)?])?;
    }
    // Init has the command's uid, which is all that the kernel asks before lowering its limits.
    deny_when(libc::SYS_prlimit64, vec![argument(0, SeccompCmpOp::Eq, 1)?])?;
    // Typing into a terminal.
    for request in [libc::TIOCSTI, libc::TIOCLINUX] {
        deny_when(libc::SYS_ioctl, vec![argument(1, SeccompCmpOp::Eq, request as u32)?])?;
    }
    // Other families, such as vsock, lead past the network namespace or load a module.
    for call in [libc::SYS_socket, libc::SYS_socketpair] {
        let families = [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK];
        deny_when(
            call,
            families.iter().map(|family| argument(0, SeccompCmpOp::Ne, *family as u32)).collect::<Built<_>>()?,
        )?;
    }
    for (call, mode, flags) in MODE_SETTERS.iter().filter(|_| deny_setuid) {
        for bit in [libc::S_ISUID, libc::S_ISGID] {
            let Some(flags) = flags else {
                deny_when(*call, vec![has_bits(*mode, bit)?])?;
                continue;
            };
            // Without one of these, the mode's register holds whatever was left in it.
            for creates in [libc::O_CREAT, libc::O_TMPFILE] {
                deny_when(*call, vec![has_bits(*mode, bit)?, has_bits(*flags, creates as u32)?])?;
            }
        }
    }
    Ok(rules)
}

/// Offsets in `struct seccomp_data`. The second is of the argument's lower half.
pub const NUMBER: u32 = 0;
pub const FIRST_ARGUMENT: u32 = 16;

pub fn load_word(offset: u32) -> sock_filter {
    sock_filter { code: (libc::BPF_LD | libc::BPF_W | libc::BPF_ABS) as u16, jt: 0, jf: 0, k: offset }
}

/// Skips `then` instructions if the loaded word passes the test against `value`, and else `otherwise`.
pub fn jump_if(test: u32, value: u32, then: usize, otherwise: usize) -> sock_filter {
    sock_filter { code: (libc::BPF_JMP | test | libc::BPF_K) as u16, jt: then as u8, jf: otherwise as u8, k: value }
}

pub fn verdict(action: u32) -> sock_filter {
    sock_filter { code: (libc::BPF_RET | libc::BPF_K) as u16, jt: 0, jf: 0, k: action }
}

/// seccompiler knows one answer a filter, and no ranges. So the calls that answer ENOSYS get these
/// few instructions in front of its program, which saves loading a second filter.
fn prologue(absent: &[c_long]) -> BpfProgram {
    let mut program = vec![load_word(NUMBER), jump_if(libc::BPF_JGT, NEWEST_REVIEWED, absent.len(), 0)];
    for (call, left) in absent.iter().zip((0..absent.len()).rev()) {
        program.push(jump_if(libc::BPF_JEQ, *call as u32, left, usize::from(left == 0)));
    }
    program.push(verdict(libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32));
    program
}

pub fn compile(options: Options) -> Result<BpfProgram> {
    let compile = || -> Built<BpfProgram> {
        let denied = SeccompAction::Errno(libc::EPERM as u32);
        let filter =
            SeccompFilter::new(rules(options)?, SeccompAction::Allow, denied, std::env::consts::ARCH.try_into()?)?;
        // The mode of `openat2` lies behind a pointer.
        let absent: Vec<c_long> =
            ABSENT.iter().copied().chain(options.deny_setuid.then_some(libc::SYS_openat2)).collect();
        Ok([prologue(&absent), filter.try_into()?].concat())
    };
    compile().map_err(|error| Error::new(Step::Seccomp, error))
}

pub fn load(filter: &BpfProgram) -> Result<()> {
    checkpoint(Step::Seccomp)?;
    seccompiler::apply_filter(filter).map_err(|error| Error::new(Step::Seccomp, error))
}

#[cfg(test)]
mod tests {
    use super::*;

    const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
    const EPERM: u32 = libc::SECCOMP_RET_ERRNO | libc::EPERM as u32;
    const ENOSYS: u32 = libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32;
    const NATIVE: u32 = if cfg!(target_arch = "aarch64") { 0xc000_00b7 } else { 0xc000_003e };

    /// Runs a filter as the kernel would.
    fn answer(program: &BpfProgram, arch: u32, call: c_long, args: [u64; 4]) -> u32 {
        let mut words = vec![call as u32, arch, 0, 0];
        words.extend(args.iter().flat_map(|arg| [*arg as u32, (arg >> 32) as u32]));
        let (mut at, mut held) = (0, 0);
        loop {
            let step = &program[at];
            let jump = |taken: bool| usize::from(if taken { step.jt } else { step.jf });
            at += 1;
            match step.code {
                0x20 => held = words[step.k as usize / 4],
                0x54 => held &= step.k,
                0x05 => at += step.k as usize,
                0x15 => at += jump(held == step.k),
                0x25 => at += jump(held > step.k),
                0x06 => return step.k,
                other => panic!("instruction {other:#x}"),
            }
        }
    }

    #[test]
    fn unreviewed_numbers_and_x32_are_absent() {
        let program = compile(Options::default()).unwrap();
        for call in [
            470,
            0x4000_0000 | libc::SYS_ptrace,
            0x4000_0000 | libc::SYS_read,
            libc::SYS_clone3,
            libc::SYS_io_uring_setup,
        ] {
            assert_eq!(answer(&program, NATIVE, call, [0; 4]), ENOSYS, "{call}");
        }
        assert_eq!(answer(&program, NATIVE, libc::SYS_read, [0; 4]), ALLOW);
        assert_eq!(answer(&program, 0x4000_0003, 3, [0; 4]), libc::SECCOMP_RET_KILL_PROCESS);
    }

    /// The numbers are written out from the kernel's tables, so a call that leaves the filter's list fails here.
    #[test]
    fn exactly_these_calls_are_refused() {
        // The name, then the number on x86-64 and on aarch64.
        let refused = [
            ("process_vm_writev", 311, 271),
            ("pidfd_getfd", 438, 438),
            ("mount", 165, 40),
            ("umount2", 166, 39),
            ("pivot_root", 155, 41),
            ("fsopen", 430, 430),
            ("open_tree", 428, 428),
            ("open_tree_attr", 467, 467),
            ("move_mount", 429, 429),
            ("mount_setattr", 442, 442),
            ("setns", 308, 268),
            ("open_by_handle_at", 304, 265),
            ("keyctl", 250, 219),
            ("add_key", 248, 217),
            ("request_key", 249, 218),
            ("syslog", 103, 116),
            ("bpf", 321, 280),
            ("perf_event_open", 298, 241),
            ("userfaultfd", 323, 282),
            ("fanotify_init", 300, 262),
        ];
        let program = compile(Options::default()).unwrap();
        // No rule on arguments refuses these.
        let is_refused = |call| answer(&program, NATIVE, call, [libc::AF_INET as u64, 0, 0, 0]) == EPERM;
        for (name, x86_64, aarch64) in refused {
            assert!(is_refused(if cfg!(target_arch = "aarch64") { aarch64 } else { x86_64 }), "{name}");
        }
        assert_eq!((0..=NEWEST_REVIEWED).filter(|call| is_refused((*call).into())).count(), refused.len());

        let freer = compile(Options { may_trace_any: true, ..Options::default() }).unwrap();
        let ask = |program, call: &u32| answer(program, NATIVE, (*call).into(), [libc::AF_INET as u64, 0, 0, 0]);
        let freed = Vec::from_iter((0..=NEWEST_REVIEWED).filter(|call| ask(&program, call) != ask(&freer, call)));
        assert_eq!(freed, [if cfg!(target_arch = "aarch64") { 271 } else { 311 }, 438]);
    }

    #[test]
    fn arguments_decide_whatever_their_upper_half() {
        let program = compile(Options::default()).unwrap();
        let ask = |call, args| answer(&program, NATIVE, call, args);
        assert_eq!(ask(libc::SYS_ioctl, [0, 1 << 32 | libc::TIOCSTI, 0, 0]), EPERM);
        assert_eq!(ask(libc::SYS_ioctl, [0, libc::TIOCGWINSZ, 0, 0]), ALLOW);
        assert_eq!(ask(libc::SYS_clone, [libc::CLONE_NEWUSER as u64 | 17, 0, 0, 0]), EPERM);
        assert_eq!(ask(libc::SYS_clone, [17, 0, 0, 0]), ALLOW);
        assert_eq!(ask(libc::SYS_socket, [libc::AF_VSOCK as u64, 0, 0, 0]), EPERM);
        assert_eq!(ask(libc::SYS_socket, [libc::AF_INET6 as u64, 0, 0, 0]), ALLOW);
    }

    #[test]
    fn setuid_bits_are_denied_only_for_root() {
        let (root, user) = (
            compile(Options { deny_setuid: true, ..Options::default() }).unwrap(),
            compile(Options::default()).unwrap(),
        );
        let create = [0, 0, libc::O_CREAT as u64, 0o4755];
        assert_eq!(answer(&root, NATIVE, libc::SYS_openat, create), EPERM);
        assert_eq!(answer(&user, NATIVE, libc::SYS_openat, create), ALLOW);
        assert_eq!(answer(&root, NATIVE, libc::SYS_openat, [0, 0, libc::O_DIRECTORY as u64, 0o4755]), ALLOW);
        assert_eq!(answer(&root, NATIVE, FCHMODAT2, [0, 0, 0o2755, 0]), EPERM);
        assert_eq!(answer(&root, NATIVE, libc::SYS_openat2, [0; 4]), ENOSYS);
        assert_eq!(answer(&user, NATIVE, libc::SYS_openat2, [0; 4]), ALLOW);
    }
}
