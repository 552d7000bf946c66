//! The second seccomp filter: which calls go to the supervisor, and which are refused because they would reach
//! what the jail shares with the host. The first rule that matches decides.

use libc::{EACCES, EINVAL, ENOSYS, ENOTTY, EOPNOTSUPP, EPERM, EPROTONOSUPPORT, c_long};
use seccompiler::{BpfProgram, sock_filter};

use super::reach::{Mediation, Reach};
use crate::linux::seccomp::{FCHMODAT2, FIRST_ARGUMENT, NUMBER, jump_if, load_word, verdict};
use crate::linux::tracing;

const ASK: u32 = libc::SECCOMP_RET_USER_NOTIF;
const ALLOW: u32 = libc::SECCOMP_RET_ALLOW;
/// The Landlock ABIs from which it judges truncation, and scopes signals.
const TRUNCATION_FROM: u32 = 3;
const SIGNALS_FROM: u32 = 6;
/// libc does not name it on every architecture.
pub const RENAMEAT: c_long = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// Calls that only x86-64 still has.
macro_rules! old {
    ($($call:ident),*) => { &[$(#[cfg(target_arch = "x86_64")] libc::$call),*] };
}

const ATTRIBUTES: [&[c_long]; 4] = [
    &[libc::SYS_fchmod, libc::SYS_fchmodat, FCHMODAT2, libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_utimensat],
    &[libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr],
    &[libc::SYS_removexattr, libc::SYS_lremovexattr, libc::SYS_fremovexattr],
    old![SYS_chmod, SYS_chown, SYS_lchown, SYS_utime, SYS_utimes, SYS_futimesat],
];
const ENTRIES: [&[c_long]; 3] = [
    &[libc::SYS_mkdirat, libc::SYS_mknodat, libc::SYS_unlinkat, libc::SYS_linkat, libc::SYS_symlinkat],
    &[RENAMEAT, libc::SYS_renameat2],
    old![SYS_creat, SYS_mkdir, SYS_mknod, SYS_unlink, SYS_rmdir, SYS_rename, SYS_link, SYS_symlink],
];
const SOCKETS: &[c_long] =
    &[libc::SYS_socket, libc::SYS_bind, libc::SYS_listen, libc::SYS_connect, libc::SYS_getsockname];
const SIGNALS: &[c_long] =
    &[libc::SYS_kill, libc::SYS_tkill, libc::SYS_tgkill, libc::SYS_rt_sigqueueinfo, libc::SYS_rt_tgsigqueueinfo];
/// Each changes the process that its first argument names.
const SCHEDULING: &[c_long] = &[
    libc::SYS_prlimit64,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_setparam,
    libc::SYS_sched_setscheduler,
    libc::SYS_sched_setattr,
];
/// Answered with ENOSYS.
const ABSENT: [&[c_long]; 5] = [
    // System V objects and message queues have one set of names for the whole host.
    &[libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl, libc::SYS_mq_open, libc::SYS_mq_unlink],
    &[libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl],
    &[libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl],
    // `setxattrat`, `removexattrat` and `file_setattr`. Programs fall back to the older calls.
    &[463, 466, 469],
    // Its flags lie behind a pointer.
    &[libc::SYS_openat2],
];
/// The families of `ioctl` that belong to filesystems. Through a descriptor that is open only for reading they set
/// flags, seal files and take snapshots: the common ones and ext4, XFS, Btrfs, F2FS, bcachefs, FAT, ZFS, Ceph and SMB.
const FILESYSTEM_IOCTLS: [u8; 10] = [b'f', b'v', b'X', 0x94, 0xf5, 0xbc, b'r', 0x83, 0x97, 0xcf];
/// Of those, `FICLONE` and `FICLONERANGE` need a descriptor for writing, and `FS_IOC_GETFLAGS`, `FS_IOC_FIEMAP` and
/// `FS_IOC_FSGETXATTR` only read.
const HARMLESS_IOCTLS: [u32; 5] = [0x4004_9409, 0x4020_940d, 0x8008_6601, 0xc020_660b, 0x801c_581f];
/// Options that put a packet on the wire: source routes, and joining a multicast or anycast group.
const IP_OPTIONS: [(i32, &[i32]); 2] = [
    (
        libc::IPPROTO_IP,
        &[
            libc::IP_OPTIONS,
            libc::IP_ADD_MEMBERSHIP,
            libc::IP_ADD_SOURCE_MEMBERSHIP,
            libc::MCAST_JOIN_GROUP,
            libc::MCAST_JOIN_SOURCE_GROUP,
        ],
    ),
    (
        libc::IPPROTO_IPV6,
        &[
            libc::IPV6_RTHDR,
            libc::IPV6_2292RTHDR,
            libc::IPV6_2292PKTOPTIONS,
            libc::IPV6_ADD_MEMBERSHIP,
            libc::IPV6_JOIN_ANYCAST,
            libc::MCAST_JOIN_GROUP,
            libc::MCAST_JOIN_SOURCE_GROUP,
        ],
    ),
];
const F_SETOWN_EX: i32 = 15;
const FIOSETOWN: i32 = 0x8901;
const SIOCSPGRP: i32 = 0x8902;
const IOPRIO_WHO_PROCESS: i32 = 1;

pub enum Topic {
    Attributes,
    Entries,
    Sockets,
    Targets,
    Tracing,
}

/// Who answers a call that the filter has sent to the supervisor.
pub fn topic(call: c_long) -> Topic {
    let is_among = |lists: &[&[c_long]]| lists.iter().any(|list| list.contains(&call));
    match call {
        libc::SYS_ptrace | libc::SYS_process_vm_readv => Topic::Tracing,
        _ if call == libc::SYS_truncate || is_among(&ATTRIBUTES) => Topic::Attributes,
        _ if call == libc::SYS_openat || is_among(&ENTRIES) => Topic::Entries,
        _ if is_among(&[SOCKETS, &[libc::SYS_socketpair, libc::SYS_sendto, libc::SYS_sendmsg, libc::SYS_sendmmsg]]) => {
            Topic::Sockets
        }
        _ => Topic::Targets,
    }
}

/// The lower half of an argument, under a mask, is this value or is not.
#[derive(Clone, Copy)]
struct Test {
    argument: u32,
    mask: i32,
    value: i32,
    is_equal: bool,
}

fn masked(argument: u32, mask: i32, value: i32) -> Test {
    Test { argument, mask, value, is_equal: true }
}

fn is(argument: u32, value: i32) -> Test {
    masked(argument, !0, value)
}

fn not(test: Test) -> Test {
    Test { is_equal: !test.is_equal, ..test }
}

fn has_any(argument: u32, bits: i32) -> Test {
    not(masked(argument, bits, 0))
}

fn fail(errno: i32) -> u32 {
    libc::SECCOMP_RET_ERRNO | errno as u32
}

/// Between rules, the call's number is loaded.
struct Program(BpfProgram);

impl Program {
    fn always(&mut self, lists: &[&[c_long]], action: u32) {
        let calls = lists.concat();
        for (call, left) in calls.iter().zip((0..calls.len()).rev()) {
            self.0.push(jump_if(libc::BPF_JEQ, *call as u32, left, usize::from(left == 0)));
        }
        self.0.extend((!calls.is_empty()).then(|| verdict(action)));
    }

    /// Each case has tests that must all pass, and the action that follows.
    fn cases<const N: usize>(&mut self, call: c_long, cases: impl IntoIterator<Item = ([Test; N], u32)>) {
        let mut body = Vec::new();
        for (tests, action) in cases {
            for (test, later) in tests.iter().zip((0..N).rev()) {
                let and = (libc::BPF_ALU | libc::BPF_AND | libc::BPF_K) as u16;
                let (then, otherwise) = if test.is_equal { (0, 3 * later + 1) } else { (3 * later + 1, 0) };
                body.push(load_word(FIRST_ARGUMENT + 8 * test.argument));
                body.push(sock_filter { code: and, jt: 0, jf: 0, k: test.mask as u32 });
                body.push(jump_if(libc::BPF_JEQ, test.value as u32, then, otherwise));
            }
            body.push(verdict(action));
        }
        body.push(load_word(NUMBER));
        assert!(body.len() <= u8::MAX.into(), "a jump has eight bits");
        self.0.push(jump_if(libc::BPF_JEQ, call as u32, 0, body.len()));
        self.0.extend(body);
    }

    fn when<const N: usize>(&mut self, call: c_long, tests: [Test; N], action: u32) {
        self.cases(call, [(tests, action)]);
    }

    fn files(&mut self, abi: u32, mediation: Mediation, needs_every_open: bool) {
        self.always(&ATTRIBUTES, ASK);
        let old_open: &[c_long] = old![SYS_open];
        for (call, flags) in old_open.iter().map(|call| (*call, 1)).chain([(libc::SYS_openat, 2)]) {
            if abi < TRUNCATION_FROM {
                let truncates = |access| masked(flags, libc::O_TRUNC | libc::O_ACCMODE, libc::O_TRUNC | access);
                self.cases(call, [libc::O_RDONLY, libc::O_ACCMODE].map(|access| ([truncates(access)], fail(EACCES))));
            }
            // A terminal and a new semaphore are opened with O_RDWR, and all else in /dev/shm with O_NOFOLLOW.
            let rare = libc::O_RDWR | libc::O_NOFOLLOW;
            let asked = match mediation {
                _ if needs_every_open => masked(flags, 0, 0),
                Mediation::SharedMemory => has_any(flags, rare),
                Mediation::Writes => has_any(flags, rare | libc::O_WRONLY | libc::O_CREAT | libc::O_TRUNC),
                Mediation::Everything => masked(flags, 0, 0),
            };
            if mediation == Mediation::SharedMemory && !needs_every_open && call == libc::SYS_openat {
                self.when(call, [not(is(0, libc::AT_FDCWD))], ALLOW);
            }
            let opens_folder = masked(flags, libc::O_DIRECTORY | libc::O_ACCMODE, libc::O_DIRECTORY);
            self.when(call, [asked, not(opens_folder), masked(flags, libc::O_PATH, 0)], ASK);
        }
        if abi < TRUNCATION_FROM {
            self.always(&[&[libc::SYS_truncate]], ASK);
        }
        if mediation != Mediation::SharedMemory {
            self.always(&ENTRIES, ASK);
        } else if cfg!(target_arch = "x86_64") {
            self.always(&[old![SYS_link, SYS_unlink]], ASK);
        } else {
            [libc::SYS_linkat, libc::SYS_unlinkat]
                .iter()
                .for_each(|call| self.when(*call, [is(0, libc::AT_FDCWD)], ASK));
        }
        let harmless = HARMLESS_IOCTLS.map(|request| ([is(1, request as i32)], ALLOW));
        let families = FILESYSTEM_IOCTLS.map(|family| ([masked(1, 0xff00, i32::from(family) << 8)], fail(ENOTTY)));
        // The C library then opens the terminal by its path.
        let peer = ([is(1, libc::TIOCGPTPEER as i32)], fail(EPERM));
        self.cases(libc::SYS_ioctl, harmless.into_iter().chain(families).chain([peer]));
    }

    fn network(&mut self) {
        self.always(&[SOCKETS], ASK);
        self.when(libc::SYS_socketpair, [not(is(0, libc::AF_UNIX))], fail(EPROTONOSUPPORT));
        // To the kernel, SOCK_RAW means SOCK_DGRAM here.
        self.when(
            libc::SYS_socketpair,
            [libc::SOCK_STREAM, libc::SOCK_SEQPACKET].map(|kind| not(masked(1, 0xf, kind))),
            ASK,
        );
        for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
            // Fast Open connects without `connect`. This is the kernel's answer where it is turned off.
            let fast_open = ([has_any(flags, libc::MSG_FASTOPEN)], fail(EOPNOTSUPP));
            // These may be UDP. Most programs write to a stream with `write`, or with this flag.
            self.cases(call, [fast_open, ([masked(flags, libc::MSG_NOSIGNAL, 0)], ASK)]);
        }
        self.when(libc::SYS_sendto, [not(is(5, 0))], ASK);
        self.when(
            libc::SYS_setsockopt,
            [is(1, libc::IPPROTO_TCP), is(2, libc::TCP_FASTOPEN_CONNECT)],
            fail(EOPNOTSUPP),
        );
        let options =
            IP_OPTIONS.iter().flat_map(|(level, names)| names.iter().map(|name| [is(1, *level), is(2, *name)]));
        self.cases(libc::SYS_setsockopt, options.map(|tests| (tests, fail(EPERM))));
    }

    fn processes(&mut self, abi: u32) {
        self.always(&[&[libc::SYS_setsid, libc::SYS_setpgid]], ASK);
        SCHEDULING.iter().for_each(|call| self.when(*call, [not(is(0, 0))], ASK));
        for (call, one) in
            [(libc::SYS_setpriority, libc::PRIO_PROCESS as i32), (libc::SYS_ioprio_set, IOPRIO_WHO_PROCESS)]
        {
            self.cases(call, [([not(is(0, one))], fail(EPERM)), ([not(is(1, 0))], ASK)]);
        }
        // The supervisor could not read the arguments of a process that is not dumpable, as ssh-agent would be.
        self.when(libc::SYS_prctl, [is(0, libc::PR_SET_DUMPABLE), is(1, 0)], fail(0));
        if abi < SIGNALS_FROM {
            self.always(&[SIGNALS], ASK);
            self.always(&[&[libc::SYS_pidfd_send_signal]], fail(ENOSYS));
            // A descriptor's owner is sent SIGIO. All but the first have the owner in memory.
            self.cases(libc::SYS_fcntl, [([is(1, libc::F_SETOWN)], ASK), ([is(1, F_SETOWN_EX)], fail(EINVAL))]);
            self.cases(libc::SYS_ioctl, [FIOSETOWN, SIOCSPGRP].map(|request| ([is(1, request)], fail(EPERM))));
        }
    }
}

/// The main filter has dealt with other architectures, and its refusals outrank all that this one says.
pub fn compile(abi: u32, reach: &Reach, may_trace_any: bool) -> BpfProgram {
    let mut program = Program(vec![load_word(NUMBER)]);
    program.always(&ABSENT, fail(ENOSYS));
    program.files(abi, reach.mediation, reach.needs_every_open());
    program.network();
    program.processes(abi);
    [program.0, if may_trace_any { vec![verdict(ALLOW)] } else { tracing::questions() }].concat()
}
