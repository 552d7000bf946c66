//! The supervisor is brig's own program, executed afresh: what it holds, and where it can be started from.

use super::*;

/// Starts the launcher in its arguments. For it and each descendant but the command, prints whether
/// its memory holds `NEEDLE`, and whether it has a file open that the launcher inherited.
/// /proc/PID/mem of an undumpable process opens for root alone.
const SEARCH: &str = r#"
import ctypes, os, subprocess, sys
needle = os.environ['NEEDLE']
read = ctypes.CDLL(None).process_vm_readv
def memory(pid):
    for line in open(f'/proc/{pid}/maps'):
        start, end = (int(bound, 16) for bound in line.split()[0].split('-'))
        if line.split()[1].startswith('rw'):
            copy, Span, word = ctypes.create_string_buffer(end - start), ctypes.c_size_t * 2, ctypes.c_size_t
            got = read(pid, Span(ctypes.addressof(copy), end - start), word(1), Span(start, end - start), word(1), word(0))
            assert got > 0, line
            yield copy.raw
def child(pid):
    return int(open(f'/proc/{pid}/task/{pid}/children').read())
lock = open('../inherited', 'w')
launcher = subprocess.Popen(sys.argv[1:], stdin=subprocess.PIPE, stdout=subprocess.PIPE, pass_fds=[lock.fileno()])
assert launcher.stdout.readline() == b'started\n'
supervisor = child(launcher.pid)
init = child(supervisor)
assert open(f'/proc/{init}/status').read().split('NSpid:')[1].split('\n')[0].split()[-1] == '1'
for name, pid in [('launcher', launcher.pid), ('supervisor', supervisor), ('init', init)]:
    in_memory = any(needle.encode() in part for part in memory(pid))
    holds_file = any(ctypes.CDLL(None).syscall(KCMP, os.getpid(), pid, 0, lock.fileno(), fd) == 0 for fd in range(256))
    print(name, in_memory, holds_file)
launcher.communicate()
"#;

#[test]
fn init_holds_nothing_of_the_launchers() {
    let world = World::new();
    let key = "sk-ant-made-up-4f1c9e07b2";
    let search = SEARCH.replace("KCMP", &nix::libc::SYS_kcmp.to_string());
    // The key is in the launcher's environment, in its first argument, and in nothing that the policy holds.
    let link = world.root.join(key);
    std::os::unix::fs::symlink(brig_binary(), &link).unwrap();
    // An ordinary user may read an undumpable process only from a user namespace around it.
    let mut probe = world.command("unshare");
    probe.args(if is_root() { &[][..] } else { &["--map-current-user", "--keep-caps"] });
    probe.args(["python3", "-c", &search, "setpriv", "--inh-caps=-all", "--ambient-caps=-all"]).arg(link);
    probe.args(["exec", "--", "sh", "-c", "echo started; cat"]);
    let found = probe.env("NEEDLE", key).env("ANTHROPIC_API_KEY", key).ran().ok().stdout;
    assert_eq!(found, "launcher True True\nsupervisor False False\ninit False False\n");
}

#[test]
fn a_binary_that_was_replaced_or_lies_in_a_closed_folder_still_starts_its_jail() {
    let world = World::new();
    let script = "mkdir -m 700 $ROOT/closed; cp $BRIG $ROOT/closed/brig; $ROOT/closed/brig exec -- echo closed
        exec 3<$ROOT/closed/brig; rm $ROOT/closed/brig; cp /bin/false $ROOT/closed/brig
        /proc/self/fd/3 exec -- echo replaced";
    host(&world, "", script).ran().ok().prints("closed").prints("replaced");
}
