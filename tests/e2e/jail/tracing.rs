//! Debuggers and sanitizers work, and reach neither init, nor a recorded agent, nor the gate.

use std::path::PathBuf;

use serde_json::json;

use super::{abis, python};
use crate::harness::mock::bash;
use crate::harness::{Run, World, repo};
use crate::session::{script, scripted};

const PROGRAM: &str = r#"
#include <pthread.h>
#include <stdlib.h>
int shared;
void *work(void *leaks) { shared++; if (leaks) *(volatile char *)malloc(77) = 0; return 0; }
int main(int count, char **words) {
    pthread_t thread;
    pthread_create(&thread, 0, work, words[1]);
    if (count > 1) shared++;
    return pthread_join(thread, 0);
}"#;

/// Each tool at its usual job. ThreadSanitizer cannot cope with the address randomisation of newer kernels.
const TOOLS: &str = r#"
strace -f -e trace=openat sh -c 'cat program.c; true' 2>&1 >/dev/null | grep -c 'pid.*"program.c"' | sed 's/^/strace saw /'
gdb -q -batch -ex 'break work' -ex run -ex 'set var shared = 40' -ex 'print shared + 2' -ex continue ./plain 2>&1 | grep -oE '= 42|exited normally'
./address && echo no leak
./address leak 2>&1 | grep -o 'SUMMARY.*leaked'
setarch -R ./thread race 2>&1 | grep -o 'WARNING: ThreadSanitizer: data race'
./py-spy record -f raw -o profile -- python3 spin.py >/dev/null 2>&1; grep -o -m1 'spin (spin.py' profile
"#;
const FINDINGS: &str = "strace saw 1\n= 42\nexited normally\nno leak\nSUMMARY: AddressSanitizer: 77 byte(s) leaked\n\
    WARNING: ThreadSanitizer: data race\nspin (spin.py";

/// Prints each way in which this process can get at the process `$1`.
const REACH: &str = r#"
import ctypes, os, sys
libc, pid, word = ctypes.CDLL(None, use_errno=True), int(sys.argv[1]), ctypes.c_long
SEIZE, ATTACH = 0x4206, 16
def call(result):
    if result < 0: raise OSError(ctypes.get_errno(), '')
def transfer(function):
    span = (word * 2)(8, 1)
    try: call(function(pid, span, word(1), span, word(1), word(0)))
    except OSError as error:
        # The kernel looks at the address only once it has allowed the call.
        if error.errno != 14: raise
ways = {
    'trace': lambda: call(max(libc.ptrace(word(request), pid, None, None) for request in (SEIZE, ATTACH))),
    'read': lambda: transfer(libc.process_vm_readv),
    'write': lambda: transfer(libc.process_vm_writev),
    'getfd': lambda: call(libc.syscall(438, os.pidfd_open(pid), 1, 0)),
    'mem': lambda: open(f'/proc/{pid}/mem', 'r+b'),
}
reached = []
for name, way in ways.items():
    try: way(); reached.append(name)
    except OSError as error: assert error.errno in (1, 2, 13, 30), (name, error)
print('reached', reached)
"#;

fn py_spy() -> PathBuf {
    repo("target/py-spy/bin/py-spy")
}

fn with_tools() -> World {
    let world = World::new();
    world.write("program.c", PROGRAM);
    world.write("spin.py", "import time\ndef spin():\n    while time.process_time() < 1: pass\nspin()");
    world.write("tools.sh", TOOLS);
    let build = "cc -g -pthread program.c -o plain; for kind in address thread; do cc -pthread -fsanitize=$kind program.c -o $kind; done";
    world.outside(&format!("set -e; {build}; cp {} .", py_spy().display())).ok();
    world
}

/// What the first tool call of a scripted session gave.
fn in_session(world: &World, command: &str) -> String {
    let mut session = scripted(world, "prompt: go", &[bash(command)]);
    session.args(["--workdir", "."]).ran().ok().transcript().texts("text")[0].to_owned()
}

#[test]
fn debuggers_profilers_and_sanitizers_work() {
    with_tools().inside(&[], "sh tools.sh").prints(FINDINGS);
}

#[test]
fn they_work_for_an_agent_whose_transcript_is_taken() {
    assert_eq!(in_session(&with_tools(), "sh tools.sh").trim(), FINDINGS);
}

/// The target allows it, as Yama would otherwise refuse a sibling.
const WILLING: &str = "python3 -c \"import ctypes, time; ctypes.CDLL(None).prctl(0x59616d61, ctypes.c_long(-1)); open('up', 'w'); time.sleep(60)\" &
    until rm up 2>/dev/null; do sleep 0.05; done; python3 reach.py $!; kill $!";

#[test]
fn a_sibling_can_be_traced_unless_a_transcript_is_taken() {
    let world = World::new();
    world.write("reach.py", REACH);
    world.outside(WILLING).prints("reached ['trace', 'read', 'write', 'getfd', 'mem']");
    world.inside(&[], WILLING).prints("reached ['trace', 'read', 'write', 'getfd']");
    assert_eq!(in_session(&world, WILLING).trim(), "reached []");
}

pub fn init_cannot_be_traced() {
    let world = World::new();
    world.write("reach.py", REACH);
    for abi in abis() {
        world.jail(&[], "python3 reach.py $PPID").env("BRIG_TEST_LANDLOCK_ABI", abi).ran().ok().prints("reached []");
    }
    assert_eq!(in_session(&world, "python3 reach.py $(ps -o ppid= $PPID)").trim(), "reached []");
}

pub fn no_thread_of_a_recorded_agent_can_be_traced() {
    let world = World::new();
    world.write("reach.py", REACH.replace("os.pidfd_open(pid)", "os.pidfd_open(int(sys.argv[2]))"));
    // A short-lived thread may be gone by its turn.
    let probe = "readlink /proc/$PPID/exe; for task in $(ls /proc/$PPID/task); do python3 reach.py $task $PPID 2>/dev/null; done | sort -u";
    let agent = crate::harness::claude_binary().canonicalize().unwrap();
    assert_eq!(in_session(&world, probe).trim(), format!("{}\nreached []", agent.display()));
}

#[test]
fn a_command_of_the_gates_can_trace_its_child_and_not_the_gate() {
    let world = World::new();
    world.write("reach.py", REACH);
    let probe = "{ grep -ao __gate /proc/$PPID/cmdline; python3 reach.py $PPID; python3 reach.py $(ps -o ppid= $PPID); strace -f -qq -e trace=none sh -c 'echo traced'; } >found";
    world.write(
        "~/registry.json",
        json!({"tools": [{"name": "probe", "description": "", "command": ["sh", "-c", probe]}]}).to_string(),
    );
    let profile = world.write("~/gated.yaml", "gate: {registry: registry.json}");
    let script = script(&world, &[json!({"tool": "mcp__gate__probe", "input": {"intent": "Probe"}})]);
    world.run(&[&profile, ".", "-p", "go", "--script", &script]).ok();
    assert_eq!(world.read("found"), "__gate\nreached []\nreached []\ntraced\n");
}

#[test]
fn where_seccomps_listener_is_taken_a_recorded_agent_starts_and_nothing_attaches() {
    let world = World::new();
    world.write("reach.py", REACH);
    let session = scripted(&world, "prompt: go", &[bash("python3 reach.py 2; strace -qq -e trace=none echo traced")]);
    // A filter that allows everything, loaded with SECCOMP_FILTER_FLAG_NEW_LISTENER.
    let take_listener = format!(
        "import ctypes, subprocess, sys
libc, allow = ctypes.CDLL(None), ctypes.c_uint64(0x7fff0000 << 32 | 6)
libc.prctl(38, *map(ctypes.c_long, (1, 0, 0, 0)))
assert libc.syscall({}, 1, 8, (ctypes.c_uint64 * 2)(1, ctypes.addressof(allow))) > 0
sys.exit(subprocess.call(sys.argv[1:]))",
        nix::libc::SYS_seccomp
    );
    let mut wrapped = world.command("python3");
    wrapped.args(["-c", &take_listener]).arg(session.get_program()).args(session.get_args()).args(["--workdir", "."]);
    assert_eq!(wrapped.ran().ok().transcript().texts("text")[0].trim(), "reached []\ntraced");
}

pub fn a_tracer_cannot_get_round_seccomp() {
    let world = World::new();
    // gdb turns a harmless call into `unshare(CLONE_NEWUSER)` at its entry, after the tracee chose it.
    world.write("call.c", "#include <stdio.h>\n#include <unistd.h>\n#include <sys/syscall.h>\nint main() { if (syscall(SYS_getpgid, 0x10000000)) perror(\"call\"); }");
    world.outside("cc call.c -o call").ok();
    #[cfg(target_arch = "x86_64")]
    {
        let swap = "gdb -q -batch -ex 'catch syscall getpgid' -ex run -ex 'set $orig_rax = 272' -ex delete -ex continue ./call 2>&1";
        world.inside(&[], swap).prints("call: Operation not permitted");
        world.outside(swap).prints("exited normally").never_shows("call: ");
    }
    // PTRACE_O_SUSPEND_SECCOMP, which only the host's root may ask for.
    let seize = |options: u32| {
        python(&format!(
            "import subprocess\nchild = subprocess.Popen(['cat'], stdin=subprocess.PIPE)\n\
             if ctypes.CDLL(None, use_errno=True).ptrace(0x4206, child.pid, None, ctypes.c_long({options})): sys.exit(os.strerror(ctypes.get_errno()))"
        ))
    };
    world.inside(&[], &seize(0)).ok();
    // A kernel without CONFIG_CHECKPOINT_RESTORE does not know the option.
    let refusal = world.inside(&[], &seize(1 << 21)).exits(1).stderr;
    assert!(["Operation not permitted", "Invalid argument"].contains(&refusal.trim()), "{refusal}");
}
