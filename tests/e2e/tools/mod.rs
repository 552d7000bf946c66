//! The user's tools work in the jail as they do outside, and their tokens stay outside.

mod editable;
mod home;
mod landlock;
mod managers;
mod programs;
mod settings;
mod wrappers;

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use crate::harness::{Background, Ran, Run, World, repo};

const TOKEN: &str = "canary-registry-login";
const CERTIFICATES: &str = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2'
    $new -subj /CN=authority -addext keyUsage=keyCertSign -keyout authority.key -out authority.pem &&
    $new -subj /CN=registry -CA authority.pem -CAkey authority.key -addext basicConstraints=CA:FALSE \
        -addext subjectAltName=IP:127.0.0.1 -keyout server.key -out server.pem";

/// A world with the real package managers on PATH, and a registry on loopback.
struct Shop {
    _registry: Background,
    world: World,
    ports: [String; 2],
    variables: Vec<(String, String)>,
}

impl Shop {
    fn new() -> Shop {
        let world = World::new();
        world.command("sh").args(["-c", CERTIFICATES]).current_dir(&world.root).ran().ok();
        let mut python = world.command("/usr/bin/python3");
        python.arg(repo("tests/e2e/tools/registry.py")).args([TOKEN, "./served", "server.pem", "server.key"]);
        let mut registry = Background(python.current_dir(&world.root).stdout(Stdio::piped()).spawn().unwrap());
        let line = BufReader::new(registry.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let ports = <[&str; 2]>::from(line.split_once(' ').unwrap()).map(str::to_owned);

        let tools = std::env::var("BRIG_TEST_MANAGERS").unwrap();
        let rustup = PathBuf::from(std::env::var_os("BRIG_TEST_TOOLS_HOME").unwrap()).join(".rustup");
        let path = format!(
            "{0}/bin:{tools}/python/bin:{tools}/managers/bin:{1}",
            world.home.display(),
            std::env::var("PATH").unwrap()
        );
        // Java takes its home from the account, and not from HOME.
        let java_home = format!("-Duser.home={} -XX:TieredStopAtLevel=1", world.home.display());
        let variables = [
            ("PATH", path),
            ("MAVEN_OPTS", java_home),
            ("GRADLE_USER_HOME", world.path("~/.gradle").display().to_string()),
            ("RUSTUP_HOME", rustup.display().to_string()),
        ];
        world.write("~/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
        world.write("~/bin/.keep", "");
        Shop {
            _registry: registry,
            world,
            ports,
            variables: variables.map(|(name, value)| (name.to_owned(), value)).into(),
        }
    }

    /// `text` with the registry's addresses, its token and the tools' folder in it.
    fn fill(&self, text: &str) -> String {
        text.replace("@HTTP", &format!("127.0.0.1:{}", self.ports[0]))
            .replace("@TLS", &format!("127.0.0.1:{}", self.ports[1]))
            .replace("@TOKEN", TOKEN)
            .replace("@TOOLS", &std::env::var("BRIG_TEST_MANAGERS").unwrap())
            .replace("@ROOT", self.world.root.to_str().unwrap())
    }

    fn set(&mut self, name: &str, value: &str) {
        self.variables.push((name.into(), self.fill(value)));
    }

    fn run(&self, mut command: Command) -> Ran {
        command.envs(self.variables.iter().cloned()).ran()
    }

    fn outside(&self, script: &str) -> Ran {
        let mut shell = self.world.command("sh");
        shell.args(["-ec", &self.fill(script)]);
        self.run(shell)
    }

    fn inside(&self, flags: &[&str], script: &str) -> Ran {
        self.run(self.world.jail(flags, &format!("set -e; {}", self.fill(script))))
    }

    /// A jail that may reach the registry.
    fn online(&self, script: &str) -> Ran {
        self.inside(&["--host-port", &self.ports[0], "--host-port", &self.ports[1]], script)
    }

    /// What the registry has been asked for since this was last called.
    fn served(&self) -> String {
        let log = self.world.root.join("served");
        let served = std::fs::read_to_string(&log).unwrap_or_default();
        std::fs::write(log, "").unwrap();
        served
    }

    /// The token is in the host's settings, and nowhere in the jail, in base64 or as it is.
    #[track_caller]
    fn keeps_token_out(&self) {
        let encoded = self.outside("printf %s @TOKEN | base64").ok().stdout;
        let (start, end) = TOKEN.split_at(6);
        let search = format!(
            "(env; grep -rsa -e {start}''{end} -e {} ~ /run/brig) | grep -a -e {start}''{end} -e {0}",
            encoded.trim()
        );
        let search = search
            .replace(&format!("-e {}", encoded.trim()), &format!("-e {}''{}", &encoded[..6], encoded[6..].trim()));
        self.outside(&search).ok();
        self.online(&format!("echo searching; {search}")).prints("searching").exits(1);
    }
}
