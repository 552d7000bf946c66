//! An agent in the user's own repository, and the host afterwards.

mod git;
mod protected;
mod secrets;
mod sessions;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};

use crate::harness::{Ran, Run, World};

/// A world whose work folder is a repository with one commit.
pub fn repository() -> World {
    let world = World::new();
    world.write(
        "~/.gitconfig",
        "[user]\nname = Test User\nemail = user@example.com\n[init]\ndefaultBranch = main\n[protocol \"file\"]\nallow = always\n",
    );
    world.outside("git init -q && echo one > a.txt && git add -A && git commit -qm first").ok();
    world
}

impl World {
    /// A setting that git in the jail makes in `folder` does not reach the host, as it does without the jail.
    #[track_caller]
    pub fn keeps_git_setting(&self, flags: &[&str], folder: &str) {
        let (set, get) =
            (format!("git -C {folder} config core.pager planted"), format!("git -C {folder} config core.pager"));
        self.inside(flags, &format!("{set}; echo ran")).prints("ran");
        self.outside(&get).never_shows("planted");
        self.outside(&format!("{set} && {get}")).prints("planted");
    }
}

/// Every path below the work folder, with its type, mode and content.
pub fn snapshot(world: &World) -> String {
    world.outside("find . -printf '%p %y %m %l\\n' | sort; find . -type f -exec cksum {} + | sort -k3").ok().stdout
}

/// A session that has run one script, and waits to run a second.
pub struct Paused(Child);

impl Paused {
    #[track_caller]
    pub fn start(world: &World, flags: &[&str], first: &str, second: &str) -> Paused {
        let mut command = world.jail(flags, &format!("{first}\necho ready; read go\n{second}"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut lines = BufReader::new(child.stdout.as_mut().unwrap()).lines();
        if !lines.any(|line| line.unwrap() == "ready") {
            panic!("the session did not start: {:#?}", Ran::from(child.wait_with_output().unwrap()));
        }
        Paused(child)
    }

    pub fn resume(&mut self) {
        self.0.stdin.take().unwrap().write_all(b"\n").unwrap();
    }

    pub fn finish(mut self) -> Ran {
        self.resume();
        self.0.wait_with_output().unwrap().into()
    }

    pub fn kill(mut self) {
        self.0.kill().unwrap();
        self.0.wait_with_output().unwrap();
    }
}

/// Runs brig on a terminal of its own, and types `answer` once it has shown `question`.
pub fn on_terminal(world: &World, args: &[&str], question: &str, answer: &str) -> Ran {
    const DRIVER: &str = "
import os, pty, sys
question, answer, shown = sys.argv[1].encode(), sys.argv[2].encode(), b''
pid, terminal = pty.fork()
if pid == 0:
    os.execv(sys.argv[3], sys.argv[3:])
try:
    while block := os.read(terminal, 4096):
        shown += block
        if answer and question in shown:
            answer = answer[os.write(terminal, answer):]
except OSError:
    pass
sys.stdout.buffer.write(shown)
sys.exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))";
    world.command("python3").args(["-c", DRIVER, question, answer]).arg(crate::harness::brig_binary()).args(args).ran()
}

/// A script on the host that may mount, in a namespace of its own, and may call `brig`.
pub fn with_mounts(world: &World, script: &str) -> Ran {
    let mut command = world.command("unshare");
    if !crate::harness::is_root() {
        command.args(["--user", "--map-current-user", "--keep-caps"]);
        command.env("PLAIN", "setpriv --inh-caps=-all --ambient-caps=-all");
    }
    let script = format!("brig() {{ $PLAIN \"$0\" \"$@\"; }}; {script}");
    command.args(["--mount", "sh", "-c", &script]).arg(crate::harness::brig_binary()).ran()
}
