//! An agent in the user's own repository, and the host afterwards.

mod agent;
mod attributes;
mod branch;
mod branch_rest;
mod builds;
mod differential;
mod diverged;
mod faults;
mod first_release;
mod forged;
mod git;
pub mod hostile;
mod leftovers;
mod live;
mod meanwhile;
mod orphans;
mod outside;
pub mod protected;
mod reach;
pub mod review;
pub mod secrets;
mod separate;
mod sessions;
mod settings;
mod setuid;
mod soak;
mod stored;
mod subfolder;
mod together;
pub mod undo;

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Stdio};

use crate::harness::{Ran, Run, World, eventually};

const REVIEW: [&str; 1] = ["--review"];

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
    /// What `script` does in the jail leaves `path` as it is, until it is asked for.
    #[track_caller]
    pub fn holds(&self, script: &str, path: &str) {
        let look = || self.outside(&format!("find '{path}' -printf '%p %y %m %l\\n' -type f -exec cat {{}} +")).stdout;
        let before = look();
        let ran = self.inside(&[], script).ok();
        assert!(ran.stderr.contains("held back"), "{script}: {ran:#?}");
        self.run(&["apply"]).ok().says("--protected");
        assert_eq!(look(), before, "{script}");
        self.run(&["apply", "--protected"]).ok();
        assert_ne!(look(), before, "{script}");
    }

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

/// A shell in a jail that stays up, and runs one command after another.
pub struct Shell(Child, BufReader<ChildStdout>);

impl Shell {
    pub fn start(world: &World, flags: &[&str]) -> Shell {
        let mut command =
            world.jail(flags, r#"while read -r line; do (eval "$line") 2>&1 </dev/null; printf '\n\1%s\n' $?; done"#);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut shell = Shell(child, output);
        shell.run("true").ok();
        shell
    }

    #[track_caller]
    pub fn run(&mut self, line: &str) -> Ran {
        let _ = writeln!(self.0.stdin.as_mut().unwrap(), "{line}");
        let (mut stdout, mut code) = (Vec::new(), String::new());
        self.1.read_until(1, &mut stdout).unwrap();
        self.1.read_line(&mut code).unwrap();
        let Ok(code) = code.trim().parse() else {
            panic!("the jail has ended: {}", std::io::read_to_string(self.0.stderr.take().unwrap()).unwrap());
        };
        Ran { code, stdout: String::from_utf8_lossy(&stdout[..stdout.len() - 2]).into(), stderr: String::new() }
    }

    /// Waits until `line` succeeds in the jail.
    #[track_caller]
    pub fn sees(&mut self, line: &str) {
        eventually(line, || self.run(line).code == 0);
    }

    pub fn finish(mut self) -> Ran {
        drop(self.0.stdin.take());
        self.0.wait_with_output().unwrap().into()
    }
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

    pub fn finish(mut self) -> Ran {
        self.0.stdin.take().unwrap().write_all(b"\n").unwrap();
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
