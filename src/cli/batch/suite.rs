//! From a batch's flags to its runs, with what each is given and what is hidden from all.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::num::NonZeroU32;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::{Batch, real};
use crate::agent;
use crate::config::{Layers, Loaded};
use crate::eval::batch::{self, Fingerprints, Found, Inputs, Run, Scenario, Variant};
use crate::eval::project::{Sharing, Source, hidden};
use crate::host::machine::Machine;
use crate::host::text::{count, say, shown};
use crate::plan::{Job, Task, Trust};

pub const RUN_LIMIT: usize = 1_000_000;

pub struct Suite<'a> {
    batch: &'a Batch,
    pub machine: &'a Machine,
    scenarios: Vec<Scenario>,
    /// Real paths that belong to the batch or to one scenario, and so are kept from every agent. The scenarios come first.
    pub hidden: Vec<PathBuf>,
}

/// Each variant, or just none.
fn variants(batch: &Batch) -> Vec<Option<&Variant>> {
    if batch.variant.is_empty() { vec![None] } else { batch.variant.iter().map(Some).collect() }
}

impl<'a> Suite<'a> {
    pub fn find(batch: &'a Batch, machine: &'a Machine) -> Result<Suite<'a>> {
        let mut names = HashSet::new();
        for variant in &batch.variant {
            ensure!(
                names.insert(variant.name.to_lowercase()),
                "--variant: `{}` is given twice; rename one",
                variant.name
            );
            Layers::of(machine, None, &[])?.add_variant(machine, &variant.file).context("--variant")?;
        }
        let mut suite = Suite { batch, machine, scenarios: Vec::new(), hidden: Vec::new() };
        let model = &batch.session.model;
        let own = batch.base.iter().chain(batch.variant.iter().map(|variant| &variant.file));
        let mut own = Vec::from_iter(
            own.chain([&batch.out]).chain(&model.script).chain(&model.record).map(|path| real(machine, path)),
        );
        let mut found = Found::at(machine, &batch.session.files, &own)?;
        let (material, check_files) = suite.named_folders(&found);
        found.leave_out(&material);
        if let Some(first) = found.passed_over.first() {
            let (files, first) =
                (count(found.passed_over.len(), "YAML file"), first.strip_prefix(&machine.cwd).unwrap_or(first));
            say(format_args!(
                "passed over {files} with no `prompt` or `checks` in nested folders, such as {}",
                shown(first)
            ));
        }
        suite.scenarios = found.scenarios.into_values().collect();
        ensure!(
            suite.all_runs() <= RUN_LIMIT,
            "{} runs are over the limit of {RUN_LIMIT}; lower --repeat",
            suite.all_runs()
        );
        suite.hidden = suite.scenarios.iter().map(|scenario| real(machine, &scenario.file)).collect();
        suite.check_own_folders()?;
        own.extend(check_files.iter().flat_map(|files| hidden::with_link_targets(files)));
        suite.hidden.extend(own);
        Ok(suite)
    }

    /// The folders that scenarios are made of, and among them the checks' files.
    fn named_folders(&self, found: &Found) -> (HashSet<PathBuf>, BTreeSet<PathBuf>) {
        let (mut material, mut check_files) = (HashSet::new(), BTreeSet::new());
        for (scenario, variant) in
            found.scenarios.values().flat_map(|it| variants(self.batch).into_iter().map(move |variant| (it, variant)))
        {
            let Ok(Loaded { config, .. }) = self.load(&Run { scenario, variant, repeat: 1 }) else { continue };
            let project = config.project.iter();
            let named =
                project.flat_map(|it| it.from.iter().chain(&it.skills).chain(&it.plugins).chain(&it.claude_dir));
            // A skill's own evals lie inside it.
            let named = named.chain(config.check_files()).map(|path| real(self.machine, path));
            material.extend(named.filter(|folder| !scenario.file.starts_with(folder)));
            check_files.extend(config.check_files().map(|path| real(self.machine, path)));
        }
        (material, check_files)
    }

    fn check_own_folders(&self) -> Result<()> {
        let (machine, model) = (self.machine, &self.batch.session.model);
        for (flag, path) in [("--out", Some(&self.batch.out)), ("--record", model.record.as_ref())] {
            let Some(folder) = path.map(|path| Trust::of(machine).follow(path)).transpose().context(flag)? else {
                continue;
            };
            ensure!(
                !self.hidden.iter().chain([&machine.cwd]).any(|path| path.starts_with(&folder)),
                "{flag}: {} holds scenarios or the current folder; name a folder of its own",
                folder.display()
            );
        }
        let find =
            |script: &PathBuf| script.metadata().with_context(|| format!("--script: cannot find {}", script.display()));
        model.script.as_ref().map(find).transpose().map(drop)
    }

    /// In all shards.
    pub fn all_runs(&self) -> usize {
        self.scenarios.len().saturating_mul(variants(self.batch).len()).saturating_mul(self.batch.repeat.get() as usize)
    }

    /// This shard's.
    pub fn runs(&self) -> impl Iterator<Item = Run<'_>> {
        self.runs_up_to(self.batch.repeat)
    }

    pub fn runs_up_to(&self, repeats: NonZeroU32) -> impl Iterator<Item = Run<'_>> {
        batch::runs_of(&self.scenarios, variants(self.batch), repeats, self.batch.shard)
    }

    pub fn fingerprints(&self) -> Fingerprints<'_> {
        Fingerprints::new(&self.machine.cwd, &self.hidden)
    }

    fn of_config(&self, fingerprints: &mut Fingerprints, run: &Run) -> Inputs {
        let workdir = self.batch.session.workdir.as_ref().map(|folder| real(self.machine, folder));
        let Ok(Loaded { config, .. }) = self.load(run) else { return Inputs::default() };
        let agent_version = agent::version(agent::named(config.agent), self.machine);
        Inputs { agent_version, ..fingerprints.of_config(config, workdir.as_deref()) }
    }

    /// What a run would be given if it started now.
    pub fn inputs_now(&self, fingerprints: &mut Fingerprints, run: &Run) -> Inputs {
        fingerprints.forget();
        let of_config = self.of_config(fingerprints, run);
        fingerprints.with_script(&of_config, self.script(run).as_deref())
    }

    pub fn layers(&self, run: &Run) -> Result<Layers> {
        let files = Vec::from_iter(self.batch.base.iter().cloned().chain([run.scenario.name.clone().into()]));
        self.batch.session.layers(self.machine, &files, run.variant.map(|variant| &*variant.file))
    }

    pub fn load(&self, run: &Run) -> Result<Loaded> {
        self.batch.session.load(self.machine, self.layers(run)?)
    }

    fn script(&self, run: &Run) -> Option<PathBuf> {
        self.batch.session.model.script.as_ref().map(|given| run.script_in(given))
    }

    /// For a plan that is only shown. Only a hidden folder can spoil one, and hiding every scenario from every other
    /// would be slow, so `is_quick` leaves those out.
    pub fn job(&self, run: &Run, is_quick: bool) -> Job {
        let hidden = self.hidden[if is_quick { self.scenarios.len() } else { 0 }..].to_vec();
        let (folder, script) = (self.batch.session.workdir.clone(), self.script(run));
        let job = Job::new(Task::Session);
        let backend = self.batch.session.launching.backend(job.backend);
        Job { folder, script, hidden, backend, is_for_show: true, ..job }
    }

    /// This shard's runs. A bad scenario is among them, to fail in its turn; if all are bad, that is the error.
    pub fn fingerprinted(&self, fingerprints: &mut Fingerprints) -> Result<Vec<(Run<'_>, Inputs)>> {
        let first = |scenario| Run { scenario, variant: self.batch.variant.first(), repeat: 1 };
        if let Some(scenario) =
            self.scenarios.first().filter(|_| self.scenarios.iter().all(|it| self.load(&first(it)).is_err()))
        {
            self.load(&first(scenario))?;
        }
        let (mut runs, mut of_configs) = (Vec::new(), HashMap::new());
        for run in self.runs() {
            let of_config = of_configs.entry(run.title()).or_insert_with(|| self.of_config(fingerprints, &run));
            runs.push((run, fingerprints.with_script(of_config, self.script(&run).as_deref())));
        }
        Ok(runs)
    }

    /// What these fixtures' runs share. One that cannot be read is left for its runs to report.
    pub fn sharing<'p>(&self, fixtures: impl Iterator<Item = &'p Path>) -> Result<Sharing> {
        let sources =
            BTreeSet::from_iter(fixtures).into_iter().flat_map(|it| Source::new(self.machine, it, &self.hidden));
        let states = sources.filter_map(|source| Some((source.folder.to_str()?.into(), source.state().ok()?)));
        Ok(Sharing { batch: crate::host::random::hex(16)?, states: states.collect() })
    }
}
