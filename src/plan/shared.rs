//! What a jail without namespaces needs because it shares the host's loopback, services and folder names.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use brig_sandbox::{Access, Backend, File, Grant};

use super::{Draft, Job, Scaffold};
use crate::host::paths::real;

const MACH: &str = "mach:";
const EVERY_PORT: &str = "loopback:*";
/// ssh takes its home from the user's account, which is closed, and macOS's nc cannot log in to a proxy.
const SSH_CONFIG: &str = "\
ProxyCommand \"$BRIG_PROGRAM\" __connect '%h' '%p'
UserKnownHostsFile ${HOME}/.ssh/known_hosts
";

/// Tools look for these in every folder above theirs, and fail on one that is there and cannot be read.
const SOUGHT_ABOVE: [&str; 10] = [
    ".cargo/config",
    ".cargo/config.toml",
    ".editorconfig",
    ".python-version",
    ".yarnrc",
    ".yarnrc.yml",
    "pyproject.toml",
    "setup.cfg",
    "tox.ini",
    "uv.toml",
];

/// Whether an entry of `allow_sockets` names something of macOS's that has no path. Linux passes over it.
pub fn is_service(entry: &Path) -> bool {
    entry.to_str().is_some_and(|entry| entry.starts_with(MACH) || entry == EVERY_PORT)
}

impl Draft {
    pub(super) fn add_shared(&mut self, job: &Job) -> Result<()> {
        match self.backend {
            Backend::Linux | Backend::Unconfined => return Ok(()),
            Backend::Landlock => {
                self.add_own_folders_for_root();
                self.blank_settings_above();
                // In a batch, the programs that another run's check starts may have the answer among their arguments.
                self.policy.shared.hides_command_lines = job.is_in_batch;
            }
            Backend::Macos => self.add_for_seatbelt()?,
        }
        self.policy.shared.host_ports = self.rules.host_ports.iter().copied().collect();
        self.shorten_tmpdir();
        if self.may_reach_hosts()
            && let Ok(program) = self.grant_own_program()
        {
            self.set_var("BRIG_PROGRAM", program);
            self.set_var("GIT_SSH_COMMAND", r#"ssh -F "$HOME/.ssh/config""#);
            self.add_file(self.places.home.join(".ssh/config"), SSH_CONFIG);
        }
        Ok(())
    }

    /// Root's jail is another user, who gets the folders that are made for it, and a share in any other.
    fn add_own_folders_for_root(&mut self) {
        let (facts, shared) = (&self.record.facts, &mut self.policy.shared);
        let own = [Some(&self.record.dir), facts.home.as_ref(), self.is_fresh.then_some(&facts.workspace)];
        let copy = self.layout.as_ref().map(|layout| &layout.place);
        shared.own_folders = own.into_iter().chain([copy]).flatten().cloned().map(PathBuf::into_os_string).collect();
        shared.lasting_folder = copy.cloned().map(PathBuf::into_os_string);
        if nix::unistd::geteuid().is_root() {
            // git refuses a repository of another user's.
            let gitconfig = self.places.home.join(".gitconfig");
            let files = self.policy.files.iter_mut().filter(|file| file.path == gitconfig);
            files.for_each(|file| file.content.push_str("\n[safe]\n\tdirectory = *\n"));
        }
    }

    /// The copy lies below the user's HOME, whose settings the jail gets in its own HOME.
    fn blank_settings_above(&mut self) {
        let sought = self.policy.cwd.ancestors().skip(1).flat_map(|above| SOUGHT_ABOVE.map(|name| above.join(name)));
        let closed = sought.filter(|path| path.is_file() && !self.policy.shows_host_at(&real(path)));
        let blanks = Vec::from_iter(closed.map(|path| File { path, content: String::new() }));
        self.policy.shared.stand_ins.extend(blanks);
    }

    fn add_for_seatbelt(&mut self) -> Result<()> {
        let (sandbox, shared) = (&self.config.sandbox, &mut self.policy.shared);
        shared.own_ports =
            sandbox.network.publish.iter().flat_map(|ports| ports.pairs()).map(|(_, jail)| jail).collect();
        shared.socket_folders = vec![self.places.home.clone(), self.places.tmp.clone()];
        for entry in sandbox.filesystem.allow_sockets.iter().filter_map(|entry| entry.to_str()) {
            if let Some(name) = entry.strip_prefix(MACH) {
                let stem = name.strip_suffix('*').unwrap_or(name);
                ensure!(
                    !stem.is_empty() && !stem.contains('*'),
                    "allow_sockets: `{entry}` names no service; write mach:com.example.service or mach:com.example.*"
                );
                shared.services.push(name.to_owned());
                self.notes.push(format!("the jail can do all that the service {name} allows"));
            } else if entry == EVERY_PORT {
                shared.every_port = true;
                self.notes.push("the jail can reach every server on this machine's loopback".into());
            }
        }
        // Java would connect to ::ffff:127.0.0.1, which Seatbelt does not take for `localhost`.
        self.add_java_option("-Djava.net.preferIPv4Stack=true");
        // Apple's stubs for git, cc and python3 otherwise keep it in the user's own temp folder.
        self.set_var("xcrun_db", self.places.tmp.join("xcrun_db"));
        Ok(())
    }

    /// A socket's path may have 103 bytes, and Python adds 32 to TMPDIR. So that is a short link to the folder.
    fn shorten_tmpdir(&mut self) {
        let (path, target) = (self.record.tmp_link(), self.places.tmp.clone());
        self.set_var("TMPDIR", &path);
        // Without it pnpm keeps its locks in /tmp, whatever TMPDIR says.
        self.set_var("XDG_RUNTIME_DIR", &path);
        self.policy.grants.push(Grant::new(&path, Access::Link { target: target.clone() }));
        self.scaffold.push(Scaffold::Link { path, target });
    }

    /// An error is a rule that macOS cannot enforce.
    pub fn seatbelt_profile(&self) -> Result<Option<String>> {
        Ok((self.backend == Backend::Macos).then(|| brig_sandbox::macos::compile(&self.policy)).transpose()?)
    }
}
