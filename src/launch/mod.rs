//! Carrying out a plan: ready the host, start the jail, serve it until it ends, and tidy up.

mod caches;
mod console;
mod control;
mod conversation;
pub mod folders;
mod foreground;
mod held;
mod java;
mod keys;
mod menu;
pub mod one_shot;
pub mod probes;
mod projects;
mod running;
mod scaffold;
mod secrets;
mod services;
mod setuid;
pub mod shell;
mod signals;
mod status;
mod terminal;
mod trial;
mod widen;

use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};
use brig_sandbox::{Jail, Policy, Stdio};
use tokio::runtime::Runtime;

pub use self::control::{Session, save};
pub use self::conversation::has_conversation;
pub use self::foreground::run;
pub use self::held::{tidy_abandoned, with_held};
pub use self::projects::{make_project, make_projects_folder, remove_old_projects};
pub use self::running::{JailEvent, RunningJail};
pub use self::scaffold::{CannotMake, init_repository, is_eval};
use self::secrets::Secrets;
pub use self::services::Services;
pub use self::signals::Signals;
pub use self::trial::require_probes;
use crate::host::machine::Machine;
use crate::host::text::say;
use crate::model::batch_link::Link;
use crate::plan::Plan;
use crate::store::{self, Claim, Store};
use crate::workspace::{Conclusion, Workspace, kept};

/// A running jail, and all that the launcher keeps for it.
pub struct Launch {
    pub running: RunningJail,
    pub services: Arc<Services>,
    pub signals: Signals,
    /// The master side of the jail's terminal, if it has one.
    pub terminal: Option<OwnedFd>,
    pub runtime: Runtime,
    workspace: Workspace,
    store: Store,
    claim: Claim,
    caches: Option<caches::Attached>,
}

impl Launch {
    /// Returns once the walls stand. If they cannot, nothing has run and nothing is left behind.
    /// `just_before` runs when the host is ready and the command has not started.
    pub fn start(
        plan: &Plan,
        stdio: Stdio,
        batch: Option<Arc<Link>>,
        just_before: impl FnOnce(&Plan),
    ) -> Result<Launch> {
        let machine = Machine::current()?;
        require_probes(&machine, plan.backend)?;
        anyhow::ensure!(!plan.is_for_show, "this plan was built to be shown; build it without `is_for_show` to run it");
        plan.notes.iter().for_each(say);
        let published = services::bind_published(plan)?;
        services::check_own_ports(plan)?;
        let secrets = Secrets::gather(plan, &machine, batch)?;
        let mut policy = secrets.complete(&plan.policy)?;
        setuid::guard(plan, &mut policy);
        let store = Store::of(&plan.machine);
        let known_as = if plan.is_fresh { Path::new("") } else { &plan.record.facts.workspace };
        plan.hints.iter().filter(|hint| store.is_news(known_as, hint)).for_each(say);
        let caches = caches::attach(plan, &mut policy).with_context(|| {
            format!(
                "cannot keep caches in {}; make room there with `brig clean`, or set XDG_STATE_HOME",
                store.root().display()
            )
        })?;
        // Where it can, the jail is built while the host is readied. Its command waits for both.
        let (mut stdio, mut jail) = (Some(stdio), None);
        let mut spawn =
            |policy: &Policy| stdio.take().map(|stdio| Jail::spawn(plan.backend, policy, stdio)).transpose();
        if !plan.needs_host_first() {
            jail = spawn(&policy)?;
        }
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .max_blocking_threads(16)
            .build()
            .context("cannot start")?;
        let claim = store.begin(plan.record.clone())?;
        let mut workspace = Workspace::new(&store, &claim.record, plan.layout.clone());

        let started = runtime.block_on(async {
            conversation::check_home_is_free(&store, &plan.record)?;
            scaffold::build(plan)?;
            plan.needs_trust_store().then(|| secrets.write_trust_store()).transpose()?;
            note_written(plan, &store)?;
            policy.grants.extend(workspace.open(&machine, &plan.placeholders)?);
            // Until now, Ctrl-C ends a long first copy at once.
            let signals = Signals::catch()?;
            let mut jail = spawn(&policy)?.or(jail).context("there is no jail")?;
            let services = Services::new(plan, &machine, secrets, workspace.begin()?)?;
            just_before(plan);
            let endpoints = jail.ready()?;
            let running = RunningJail::new(jail, services.audit.clone(), plan.policy.limits)?;
            services.serve(&plan.services, endpoints.listeners)?;
            services.attend(plan, published, &running, &signals)?;
            workspace.take_over();
            anyhow::Ok((running, services, signals, endpoints.terminal))
        });
        match started {
            Ok((running, services, signals, terminal)) => {
                Ok(Launch { running, services, signals, terminal, runtime, workspace, store, claim, caches })
            }
            Err(error) => {
                workspace.abort();
                claim.erase();
                let _ = plan.is_fresh.then(|| crate::host::files::remove_tree(&plan.record.facts.workspace));
                Err(error)
            }
        }
    }

    /// Ends the jail if it has not ended, lands its last changes, and says what was blocked and what is held.
    /// `last` runs once nothing in the jail does, and gives the exit code. It is told how the landing went.
    pub fn finish(self, last: impl FnOnce(&Services, Option<&Conclusion>) -> u8) -> Result<u8> {
        let Launch { running, services, runtime, workspace, store, claim, caches: _caches, .. } = self;
        // An empty jail takes a moment to go, which need not be waited for until the end.
        let _empty = Some(running).filter(RunningJail::has_ended);
        runtime.block_on(services.drain());
        // Drops the open connections, each of which then writes its line in the log.
        runtime.shutdown_background();
        services.audit.log_repeats();
        let conclusion = workspace.finish();
        let code = last(&services, conclusion.as_ref().ok());
        services.audit.summary().iter().for_each(say);
        conclusion?.messages.iter().for_each(say);
        // A full disk must not turn a finished session into a failure. The next command notes its end.
        let _ = claim.end(Some(code));
        if store::prune(&store) {
            kept::all(&store).iter().filter(|copy| copy.is_stale()).for_each(|copy| drop(copy.remove()));
            store.all_caches().iter().filter(|caches| caches.is_stale()).for_each(|caches| drop(caches.remove()));
        }
        Ok(code)
    }
}

/// Remembers the folders that this jail can change.
fn note_written(plan: &Plan, store: &Store) -> std::io::Result<()> {
    // A fresh folder lies in one that holds nothing else, and that stands for them all.
    let workspace = &plan.record.facts.workspace;
    let note = |folder: &std::path::Path| {
        let is_copied = plan.layout.as_ref().is_some_and(|layout| layout.scope.covers(folder));
        store.note_written(folder).and_then(|()| if is_copied { Ok(()) } else { store.note_shared(folder) })
    };
    let holder = workspace.parent().filter(|_| plan.is_fresh).unwrap_or(workspace);
    let projects = plan.prepared.as_ref().map(|_| crate::plan::projects_folder(&plan.machine));
    note(projects.as_deref().unwrap_or(holder))?;
    let is_own = |folder: &&std::path::Path| {
        *folder == workspace
            || plan.is_fresh && *folder == plan.policy.cwd
            || folder.starts_with(&plan.places.run)
            || folder.starts_with(&plan.record.dir)
    };
    plan.writable_folders().filter(|folder| !is_own(folder)).try_for_each(note)
}
