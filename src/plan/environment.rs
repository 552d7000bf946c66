//! The jail's variables, which start empty, and its idea of who its user is.

use anyhow::{Result, bail, ensure};
use brig_sandbox::Backend;

use super::{Blank, Draft};
use crate::agent::Variable;
use crate::config::looks_secret;
use crate::store::Kind;

/// These describe the user's language and terminal, and none holds a secret.
const INHERITED: [&str; 14] = [
    "LANG",
    "LANGUAGE",
    "TZ",
    "TERM",
    "COLORTERM",
    "TERM_PROGRAM",
    "TERM_PROGRAM_VERSION",
    "COLORFGBG",
    "NO_COLOR",
    "FORCE_COLOR",
    "SHELL",
    "EDITOR",
    "VISUAL",
    "JAVA_HOME",
];

impl Draft {
    pub(super) fn add_environment(&mut self, profile: Option<&str>) {
        let is_jailed = self.backend != Backend::Unconfined;
        let is_inherited = |name: &str| match is_jailed {
            true => INHERITED.contains(&name) || name.starts_with("LC_"),
            false => crate::agent::variable(name).is_none(),
        };
        for (name, value) in self.machine.env.clone().into_iter().filter(|(name, _)| is_inherited(name)) {
            if !is_jailed && looks_secret(&name, &value) {
                self.pass_variable(&name);
            } else {
                self.set_var(&name, value);
            }
        }
        self.set_var("PWD", self.policy.cwd.clone());
        self.set_var("BRIG_SESSION", self.record.facts.id.clone());
        profile.iter().for_each(|profile| self.set_var("BRIG_PROFILE", profile));
        if !is_jailed {
            return;
        }

        let (home, tmp) = (self.spelled_home(), self.places.tmp.clone());
        let is_name = |name: &String| {
            *name != "root" && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte))
        };
        let account = || Some(nix::unistd::User::from_uid(nix::unistd::getuid()).ok()??.name);
        let user =
            self.machine.var("USER").map(str::to_owned).or_else(account).filter(is_name).unwrap_or("agent".into());
        for (name, value) in [("USER", user.as_str()), ("LOGNAME", &user), ("BRIG_JAIL", "1")] {
            self.set_var(name, value);
        }
        self.set_var("HOME", &home);
        self.set_var("TMPDIR", &tmp);
        // zsh keeps its here-documents here, whatever TMPDIR says.
        self.set_var("TMPPREFIX", tmp.join("zsh"));
        self.add_git_settings();

        // ssh and others refuse to work for a uid that has no entry. The host's users are not listed.
        #[cfg(target_os = "linux")]
        if self.backend.capabilities().remaps_paths {
            let ((uid, gid), home) = (brig_sandbox::linux::jail_ids(), home.display());
            self.add_file("/etc/passwd".into(), format!("{user}:x:{uid}:{gid}::{home}:/bin/sh\nroot:x:0:0::/root:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n"));
            self.add_file("/etc/group".into(), format!("{user}:x:{gid}:\nroot:x:0:\nnogroup:x:65534:\n"));
        }
    }

    /// Whether the config decides the value of this variable in the jail.
    pub(super) fn is_given(&self, name: &str) -> bool {
        let sandbox = &self.config.sandbox;
        let credentials = sandbox.credentials.iter().map(|credential| &credential.env);
        sandbox.pass_env.iter().chain(self.config.sdk.env.keys()).chain(credentials).any(|given| given == name)
    }

    /// Hands the jail a variable of the host's, and keeps the value out of the plan.
    fn pass_variable(&mut self, name: &str) {
        let is_empty = self.machine.env.get(name).is_none_or(String::is_empty);
        let value = if is_empty { String::new() } else { self.leave(Blank::Variable(name.to_owned())) };
        self.set_var(name, value);
    }

    /// `pass_env`, `sdk.env` and `--env`. They come last, and so replace what brig would have set.
    pub(super) fn add_given_variables(&mut self) -> Result<()> {
        for name in self.config.sandbox.pass_env.clone() {
            if self.machine.env.contains_key(&name) {
                self.check_given(&name)?;
                self.pass_variable(&name);
            } else {
                self.hints.push(format!("`pass_env` names {name}, which is not set; export it, or remove the entry"));
            }
        }
        for (name, value) in self.config.sdk.env.clone() {
            self.check_given(&name)?;
            self.set_var(&name, value);
        }
        Ok(())
    }

    fn check_given(&self, name: &str) -> Result<()> {
        let has_agent = self.record.facts.kind != Kind::Exec;
        match self.agent.variable(name).filter(|_| has_agent) {
            Some(Variable::Login) => {
                bail!("{name} cannot be given to the agent: set it for brig itself, which keeps it outside the jail")
            }
            role if role == Some(Variable::Folder) || name == "HOME" && has_agent => {
                bail!("{name} cannot be given to the agent, which gets its own; see `project.claude_dir`")
            }
            _ => {}
        }
        ensure!(
            !self.credentials().iter().any(|credential| credential.env == name),
            "{name} is under `sandbox.credentials`, so it cannot be passed in as it is; remove one of the two"
        );
        Ok(())
    }
}
