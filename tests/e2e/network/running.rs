//! A jail that stays up while a test works on it, and runs what the test sends it.

use std::io::{BufRead, BufReader, Write};
use std::process::{ChildStdout, Command, Stdio};

use crate::harness::{Background, Ran, World};

pub struct Running {
    pub id: String,
    child: Background,
    output: BufReader<ChildStdout>,
}

impl Running {
    pub fn start(world: &World, flags: &[&str]) -> Running {
        Running::of(super::servers::trusting(world, Running::command(world, flags)))
    }

    pub fn command(world: &World, flags: &[&str]) -> Command {
        world.jail(flags, "exec sh")
    }

    pub fn of(mut command: Command) -> Running {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let output = BufReader::new(child.stdout.take().unwrap());
        let mut running = Running { id: String::new(), child: Background(child), output };
        running.id = running.run("echo $BRIG_SESSION").ok().stdout.trim().to_owned();
        running
    }

    /// Both of the script's streams come back as `stdout`.
    pub fn run(&mut self, script: &str) -> Ran {
        writeln!(self.child.0.stdin.as_ref().unwrap(), "({script}\n) </dev/null 2>&1; echo \"@@$?\"").unwrap();
        let mut stdout = String::new();
        while !stdout.contains("@@") {
            assert!(self.output.read_line(&mut stdout).unwrap() > 0, "the jail ended: {:?}", self.end());
        }
        let (stdout, code) = stdout.rsplit_once("@@").unwrap();
        Ran { code: code.trim().parse().unwrap(), stdout: stdout.into(), stderr: String::new() }
    }

    #[track_caller]
    pub fn fails(&mut self, script: &str, reason: &str) {
        assert_ne!(self.run(script).prints(reason).code, 0);
    }

    pub fn end(&mut self) -> Ran {
        self.child.0.stdin.take();
        let stderr = std::io::read_to_string(self.child.0.stderr.take().unwrap()).unwrap();
        Ran { code: self.child.0.wait().unwrap().code().unwrap(), stdout: String::new(), stderr }
    }
}
