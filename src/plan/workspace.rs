//! The work folder in the plan: a fresh one, a private copy of the user's, or the user's own, shared.

mod git;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use brig_sandbox::{Access, Backend, Denies, Grant, Guard};

use super::{Draft, Job, Scaffold, Task, Trust, files};
use crate::agent::{self as agents, Variable};
use crate::config::looks_secret;
use crate::host::machine::Machine;
use crate::host::name::Name;
use crate::host::paths::{resolve, tidy};
use crate::host::text::shown;
use crate::host::tree::HOST;
use crate::store::{Record, Store};
use crate::workspace::{self, Branch, BranchFiles, Checkout, Layout, Sight};

/// The real path of the workspace: the folder that the user named, or the top of the repository around it.
pub fn named_workspace(machine: &Machine, folder: &Path, job: &Job) -> Result<PathBuf> {
    let real = Some(Trust::of(machine).follow(folder)?).filter(|real| real.is_dir());
    let real = real.with_context(|| format!("there is no folder {}; create it, or name another", folder.display()))?;
    let real = if job.takes_repository || job.branch.is_some() {
        let top = Checkout::around(&real).map(|checkout| checkout.top);
        top.with_context(|| format!("{} is in no git repository, which --repo and --branch need", shown(&real)))?
    } else {
        real
    };
    ensure!(
        !machine.home.starts_with(&real),
        "{} holds your home folder, so it cannot be the workspace; work in a folder below it",
        real.display()
    );
    ensure!(
        !files::is_system_root(&real),
        "{} is a system folder, so it cannot be the workspace; work in a folder of your own",
        real.display()
    );
    Ok(real)
}

impl Draft {
    /// Those of every agent count, whichever runs, so that a kept copy is not searched anew for each.
    fn login_variables(&self) -> Vec<String> {
        let is_login = |name: &str| {
            let is_brokered = agents::ALL.iter().any(|agent| agent.variable(name) == Some(Variable::Login));
            (is_brokered && looks_secret(name, "")) || self.config.sandbox.credentials.iter().any(|it| it.env == name)
        };
        self.machine.env.keys().filter(|name| is_login(name)).cloned().collect()
    }

    pub(super) fn add_workspace(&mut self, job: &Job) -> Result<()> {
        let workspace = self.record.facts.workspace.clone();
        self.check_evals(job)?;
        if let Some(prepared) = &job.prepared {
            self.add_prepared(prepared);
            return Ok(());
        }
        if self.is_fresh {
            ensure!(
                !self.config.review,
                "review holds the changes to a folder of yours; name one, or leave review off"
            );
            ensure!(
                !job.takes_repository && job.branch.is_none(),
                "--repo and --branch need a folder of yours; name one"
            );
            self.scaffold.push(Scaffold::FreshFolder { path: workspace.clone() });
            self.policy.grants.push(Grant::new(workspace, Access::Write));
            return Ok(());
        }
        self.record.facts.subfolder = self.subfolder(job);
        self.record.facts.branch = branch_of(job)?;
        let outer = workspace::outer_repository(&self.machine, &workspace).unwrap_or_else(|note| {
            self.notes.push(note);
            None
        });
        let is_the_workspace = |written: &PathBuf| {
            let resolved = resolve(&self.machine.absolute(written, &workspace));
            resolved.real == workspace
                && !resolved.link_paths().any(|link| link.starts_with(&workspace))
                && !self.trust().doubts(resolved.link_paths())
        };
        let is_shared = self.config.sandbox.filesystem.allow_write.iter().any(is_the_workspace);
        if !self.config.review && (is_shared || self.backend == Backend::Unconfined) {
            ensure!(
                self.record.facts.branch.is_none(),
                "--branch needs a copy of the folder, and this jail would work in the folder itself; leave it unshared"
            );
            self.share_workspace(outer, is_shared);
            self.grant_alternates();
            return Ok(());
        }
        if is_shared {
            self.notes.push("the folder is not shared, though `allow_write` names it: review wins".into());
        }

        let mut layout = Layout::new(&self.machine, &self.record, self.backend, outer.as_ref(), job.is_for_show);
        layout.continues = resumed(job).filter(|earlier| earlier.holds_changes()).cloned();
        layout.login_variables = self.login_variables();
        self.add_branch(&mut layout)?;
        for written in &self.config.sandbox.filesystem.protect {
            match self.pattern(written) {
                Some(pattern) => layout.scope.protected.patterns.insert(pattern.glob),
                None => layout.scope.protected.paths.insert(resolve(&self.rule_path(written, "protect")?).real.into()),
            };
        }
        self.policy.cwd = layout.scope.in_jail(&workspace);
        self.policy.grants.extend(layout.grants());
        if let Some(excludes) = self.policy.grants.last().map(|grant| grant.path.clone()) {
            self.set_var("GIT_CONFIG_COUNT", "1");
            self.set_var("GIT_CONFIG_KEY_0", "core.excludesFile");
            self.set_var("GIT_CONFIG_VALUE_0", excludes);
        }
        self.layout = Some(layout);
        self.grant_alternates();
        Ok(())
    }

    fn add_branch(&mut self, layout: &mut Layout) -> Result<()> {
        let facts = &mut self.record.facts;
        let Some(name) = &facts.branch else { return Ok(()) };
        let branch = Branch::new(&self.machine, &layout.scope, name)?;
        layout.continues = branch.unfinished(&Store::of(&self.machine), &facts.workspace);
        if let Some(earlier) = &layout.continues {
            // What was held for review must not land unread because a later session lacks the flag.
            facts.review |= earlier.facts.review;
            layout.lands = !facts.review;
            let review = if facts.review { ", under review" } else { "" };
            self.notes
                .push(format!("carrying on with what session {} holds for this branch{review}", earlier.facts.id));
        }
        layout.scope.branch = Some(branch);
        Ok(())
    }

    pub(super) fn branch_files(&self) -> Result<Option<BranchFiles>> {
        let Some(scope) = self.layout.as_ref().map(|layout| &layout.scope) else { return Ok(None) };
        scope.branch.as_ref().map(|branch| BranchFiles::of(branch, scope, self.trust().git())).transpose()
    }

    /// The branch's version of the workspace's `file`, if it has one and no rule hides it.
    pub(super) fn read_from_branch(&self, branch: Option<&BranchFiles>, file: &Path) -> Option<Result<String>> {
        let inner = file.strip_prefix(&self.record.facts.workspace).ok()?;
        branch.filter(|_| !self.hides(file))?.read(inner)
    }

    /// The way from the workspace to the folder that the user named, or in which the resumed session started.
    fn subfolder(&self, job: &Job) -> Option<Name> {
        let workspace = &self.record.facts.workspace;
        if let Some(earlier) = resumed(job) {
            return earlier.facts.subfolder.clone().filter(|inner| HOST.is_folder(&workspace.join(inner)));
        }
        let named = resolve(&self.machine.absolute(job.folder.as_ref()?, &self.machine.cwd)).real;
        named.strip_prefix(workspace).ok().filter(|_| named != *workspace).map(Name::of)
    }

    fn share_workspace(&mut self, outer: Option<Checkout>, is_asked_for: bool) {
        let workspace = &self.record.facts.workspace;
        self.notes.extend(is_asked_for.then(|| sharing_note(workspace)));
        self.policy.grants.push(Grant::new(workspace, Access::Write));
        if let Some(checkout) = outer {
            self.policy.grants.push(Grant::new(&checkout.common, Access::Write));
            self.policy
                .guards
                .extend(checkout.other_worktrees().into_iter().map(|path| Guard { path, denies: Denies::Reading }));
        }
    }

    /// Whether the jail has the real path `real` as a part of its copy.
    pub(super) fn is_in_copy(&self, real: &Path) -> bool {
        self.layout.as_ref().is_some_and(|layout| layout.scope.covers(real))
    }

    /// Where the jail finds the real path `real`.
    pub(super) fn in_jail(&self, real: &Path) -> PathBuf {
        match (&self.layout, self.prepared.as_ref().and_then(|prepared| real.strip_prefix(&prepared.folder).ok())) {
            (Some(layout), _) => layout.scope.in_jail(real),
            (None, Some(inner)) => self.policy.cwd.iter().chain(inner).collect(),
            (None, None) => real.to_owned(),
        }
    }

    /// Grants a path that lies in the copy. Reading it hands in the real file, and any other use shares it.
    pub(super) fn grant_in_copy(&mut self, real: &Path, access: Access, is_named_plainly: bool) -> Result<()> {
        let Some(scope) = self.layout.as_mut().map(|layout| &mut layout.scope) else { return Ok(()) };
        match access {
            Access::Read => scope
                .revealed
                .extend((is_named_plainly && !scope.roots.iter().any(|root| **root == *real)).then(|| Name::of(real))),
            _ if scope.roots.iter().any(|root| root.starts_with(real)) => {}
            access => {
                ensure!(
                    is_named_plainly,
                    "{} is reached through a link that an agent could have made; name it itself",
                    shown(real)
                );
                scope.shared.paths.insert(Name::of(real));
                self.notes.extend((access == Access::Write).then(|| sharing_note(real)));
                self.policy.grants.push(Grant::new(real, access));
            }
        }
        Ok(())
    }

    /// Where the copy has a path of its own, relative paths must still lead from it to what the config grants.
    fn add_neighbours(&mut self) {
        let Some(layout) = self.layout.as_mut().filter(|layout| layout.scope.jail_prefix.is_some()) else { return };
        let (rules, scope) = (&self.config.sandbox.filesystem, &mut layout.scope);
        let absolute = |written| tidy(&self.machine.absolute(written, &self.record.facts.workspace));
        let mut pending = Vec::from_iter(rules.allow_read.iter().chain(&rules.allow_write).map(|it| absolute(it)));
        let mut outside = BTreeSet::new();
        while let Some(path) = pending.pop() {
            if scope.roots.iter().any(|root| path.starts_with(root)) {
                continue;
            }
            if scope.roots.iter().any(|root| root.starts_with(&path)) {
                // Files and dot folders above the work folder are left out, since agents load their config from there.
                let names = HOST.names(&path).filter(|name| !name.as_encoded_bytes().starts_with(b"."));
                pending.extend(names.map(|name| path.join(name)).filter(|inner| HOST.is_folder(inner)));
            } else {
                outside.insert(path);
            }
        }
        let is_outermost = |path: &&PathBuf| !path.ancestors().skip(1).any(|above| outside.contains(above));
        scope.neighbours = outside.iter().filter(is_outermost).map(Name::of).collect();
    }

    /// What depends on all the other grants.
    pub(super) fn finish_workspace(&mut self) {
        let git = self.trust().git();
        let roots = self
            .layout
            .iter()
            .filter(|layout| layout.scope.jail_prefix.is_some())
            .flat_map(|layout| &layout.scope.roots);
        // Where the copy is not mounted over it, a grant above the user's folder would show it.
        let exposed = Vec::from_iter(
            roots.filter(|root| self.policy.shows_host_at(root)).map(|root| Grant::new(&**root, Access::Empty)),
        );
        self.policy.grants.extend(exposed);
        self.layout.iter_mut().for_each(|layout| layout.scope.git = git.clone().map(Name::from));
        let granted = self.policy.grants.iter().map(|grant| match (grant.host_path(), &grant.access) {
            (Some(path), Access::System) => (Name::of(path), Sight::Public),
            (Some(path), _) => (Name::of(path), Sight::All),
            (None, _) => (Name::of(&grant.path), Sight::Nothing),
        });
        let denied = self.policy.guards.iter().filter(|guard| guard.denies == Denies::Reading);
        if let Some(layout) = &mut self.layout {
            layout.scope.outside = granted.chain(denied.map(|guard| (Name::of(&guard.path), Sight::Nothing))).collect();
        }

        self.add_neighbours();
        self.note_repository();
        // Until now, the steps of the plan could take the command's folder for the workspace.
        if let Some(inner) = &self.record.facts.subfolder {
            self.policy.cwd.push(inner);
            self.set_var("PWD", self.policy.cwd.clone());
        }
    }
}

fn resumed(job: &Job) -> Option<&Record> {
    if let Task::Agent { resumes, .. } = &job.task { resumes.as_deref() } else { None }
}

/// A resumed conversation stays on the branch that it began on, or on none.
fn branch_of(job: &Job) -> Result<Option<String>> {
    let Some(earlier) = resumed(job).map(|earlier| &earlier.facts) else { return Ok(job.branch.clone()) };
    ensure!(
        job.branch.is_none() || job.branch == earlier.branch,
        "session {} did not work on that branch; resume it without --branch, or start a new one",
        earlier.id
    );
    Ok(earlier.branch.clone())
}

fn sharing_note(path: &Path) -> String {
    format!(
        "{} is shared with the jail: no secret in it is hidden, no change is held, and there is no undo",
        shown(path)
    )
}
