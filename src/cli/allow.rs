//! `brig allow`: widening a running jail, and the rules that are saved for a folder.

use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};

use super::flags::{Grants, remembered};
use super::sessions::{is_here, is_unscripted, only, outside_machine, running};
use crate::config::{Allowance, AllowanceFile, Defaults, Layers, Origin};
use crate::host::machine::Machine;
use crate::host::text::{inert_line, print, say, shown};
use crate::launch::{Session, save};
use crate::net::Rule;
use crate::net::egress::blocked::Blocked;
use crate::plan::{Job, Plan, Task};
use crate::store::{Kind, Record, Store};

/// Let a running jail reach a host, port or path; with none, choose from what was blocked
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  brig allow\n  brig allow files.example.com --save\n  brig allow --host-port 5432 --publish 8080:3000\n  brig allow --remove files.example.com"
)]
pub struct Allow {
    /// A name, *.name, address, range or *; ports 80 and 443 unless given
    #[arg(value_name = "HOST[:PORT]", value_parser = host)]
    hosts: Vec<Rule>,
    /// The session, or the start of its id [default: the one that is running]
    #[arg(short, long, value_name = "ID")]
    session: Option<String>,
    /// Remember it for every later session in this folder
    #[arg(long)]
    save: bool,
    /// Forget a rule that was saved for this folder, or with -s kept for that session
    #[arg(long, conflicts_with = "save")]
    remove: bool,
    /// Show the rules that are saved for this folder, and those that its running session was allowed
    #[arg(long, conflicts_with_all = ["save", "remove", "hosts", "Grants"])]
    list: bool,
    #[command(flatten)]
    grants: Grants,
}

fn host(text: &str) -> Result<Rule, String> {
    if text.parse::<u16>().is_ok() {
        return Err(format!("for a port, use --host-port {text} or --publish {text}"));
    }
    text.parse().map_err(|why| format!("{why}. For a port use --host-port or --publish, and for a path --allow-read"))
}

impl Allow {
    pub fn run(self) -> Result<u8> {
        let machine = outside_machine()?;
        let mut given = Vec::from_iter(self.hosts.iter().cloned().map(Allowance::Host));
        given.extend(self.grants.allowances(&machine)?);
        let named = self.session.as_ref().map(|id| Store::of(&machine).by_id(id)).transpose()?;
        if self.list {
            list(&machine, named)?;
        } else if self.remove {
            remove(&machine, named.as_ref(), &given)?;
        } else {
            self.add(machine, named, given)?;
        }
        Ok(0)
    }

    fn add(&self, machine: Machine, named: Option<Record>, mut given: Vec<Allowance>) -> Result<()> {
        let is_meant = |record: &Record| is_unscripted(record) && (!self.save || is_here(&machine, record));
        let record = named.map_or_else(|| only(running(&machine, is_meant), "brig allow -s ID"), |it| Ok(Some(it)))?;
        let session = record.map(|record| Session { machine: machine.clone(), record });
        if let Some(Session { record, .. }) = &session {
            ensure!(is_unscripted(record), "session {} is scripted, so its rules stay as they are", record.facts.id);
        }
        let goes_on = session.as_ref().is_some_and(|it| it.is_running() || it.record.facts.kind == Kind::Run);
        if given.is_empty() {
            given = choose(&machine, session.as_ref(), goes_on || self.save)?;
            if given.is_empty() {
                return Ok(());
            }
        }
        ensure!(
            goes_on || self.save,
            "no such session is running. To allow it in this folder from now on: brig allow --save {}",
            Allowance::words(&given)
        );
        check(&machine, session.as_ref().map_or(&machine.cwd, |it| &it.record.facts.workspace), &given)?;
        let Some(session) = session else { return save(&machine, &machine.cwd, &given).map(say) };
        if !is_here(&machine, &session.record) {
            say(format_args!("session {} in {}", session.record.facts.id, shown(&session.record.facts.workspace)));
        }
        session.allow(&given, self.save)?.iter().for_each(say);
        Ok(())
    }
}

/// Refuses what a launch in `folder` would, and passes on its warnings.
fn check(machine: &Machine, folder: &Path, given: &[Allowance]) -> Result<()> {
    if given.iter().all(|allowance| matches!(allowance, Allowance::Host(_))) {
        return Ok(());
    }
    let mut layers = Layers::of(machine, None, &[])?;
    let saved = remembered(machine, folder, None)?;
    let ports = saved.iter().map(|(rule, _)| rule).filter(|rule| rule.path().is_none());
    ports.chain(given).for_each(|allowance| allowance.add_to(&mut layers));
    let job = Job { folder: Some(folder.to_owned()), is_for_show: true, ..Job::new(Task::Command(Vec::new())) };
    let plan = Plan::build(machine, layers.finish(Defaults::Run)?, &job)?;
    for path in given.iter().filter_map(Allowance::path).map(crate::host::paths::real) {
        let is_hidden = plan.hidden_paths().into_iter().chain([machine.config_dir(), machine.state_dir()]);
        if is_hidden.map(|hidden| crate::host::paths::real(&hidden)).any(|hidden| path.starts_with(hidden)) {
            bail!("{} stays hidden whatever is granted; `brig why` names the rule", shown(&path));
        }
        plan.notes.iter().filter(|note| note.contains(&shown(&path))).for_each(say);
    }
    Ok(())
}

/// Lists what the session, or else this folder's latest, was refused. Returns what the user picks.
fn choose(machine: &Machine, session: Option<&Session>, may_pick: bool) -> Result<Vec<Allowance>> {
    let latest = || {
        let record = Store::of(machine).records().find(|record| is_here(machine, record) && is_unscripted(record));
        Session { machine: machine.clone(), record: record.context("no session has run in this folder")? }.blocked()
    };
    let mut blocked = session.map_or_else(latest, Session::blocked)?;
    if session.is_none() {
        let saved = AllowanceFile::saved(machine).around(&machine.cwd)?;
        blocked.retain(|it| !it.remedy.iter().all(|needed| saved.iter().any(|(rule, _)| rule == needed)));
    }
    if blocked.is_empty() {
        say("nothing is blocked that could be allowed here; `brig log` shows every refusal");
        return Ok(Vec::new());
    }
    let row = |(blocked, number): (&Blocked, usize)| format!("{number:3}  {}\n", inert_line(&blocked.to_string()));
    print(String::from_iter(blocked.iter().zip(1..).map(row)))?;
    if !may_pick {
        say("that session has ended. To choose what this folder may reach from now on: brig allow --save");
        return Ok(Vec::new());
    }
    picked(&read_answer()?, &blocked)
}

/// Only a person is waited for.
fn read_answer() -> Result<String> {
    let (stdin, mut answer) = (std::io::stdin(), String::new());
    if stdin.is_terminal() {
        say("which to allow? Give their numbers, `all`, or press Enter for none");
    }
    if stdin.is_terminal() || poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], 200u8)? > 0 {
        stdin.read_line(&mut answer)?;
    }
    Ok(answer)
}

fn picked(answer: &str, blocked: &[Blocked]) -> Result<Vec<Allowance>> {
    let mut allowances = Vec::new();
    for word in answer.split([',', ' ', '\t', '\r', '\n']).filter(|word| !word.is_empty()) {
        let numbered = || blocked.get(word.parse::<usize>().ok()?.checked_sub(1)?).map(std::slice::from_ref);
        let rows = if word == "all" { Some(blocked) } else { numbered() };
        let rows = rows.with_context(|| format!("`{word}` is not a choice; give 1 to {}, or `all`", blocked.len()))?;
        for allowance in rows.iter().flat_map(|row| &row.remedy) {
            allowances.extend((!allowances.contains(allowance)).then(|| allowance.clone()));
        }
    }
    Ok(allowances)
}

/// A line for each rule.
fn lines(rules: &[(Allowance, Origin)]) -> String {
    rules.iter().map(|(rule, origin)| format!("{}\n", inert_line(&format!("{rule}  ({origin})")))).collect()
}

fn list(machine: &Machine, named: Option<Record>) -> Result<()> {
    let mut rules = remembered(machine, named.as_ref().map_or(&machine.cwd, |it| &it.facts.workspace), named.as_ref())?;
    for record in running(machine, |record| named.is_none() && is_here(machine, record)) {
        let of_session = remembered(machine, &record.facts.workspace, Some(&record))?.into_iter();
        rules.extend(of_session.filter(|(_, origin)| matches!(origin, Origin::Session(_))));
    }
    rules.is_empty().then(|| say("no rule is saved for this folder"));
    Ok(print(lines(&rules))?)
}

fn remove(machine: &Machine, named: Option<&Record>, given: &[Allowance]) -> Result<()> {
    let folder = named.map_or(&machine.cwd, |record| &record.facts.workspace);
    let kept = remembered(machine, folder, named)?;
    if given.is_empty() || !given.iter().all(|rule| kept.iter().any(|(other, _)| other == rule)) {
        ensure!(!kept.is_empty(), "no rule is saved for {}", shown(folder));
        let lack =
            if given.is_empty() { "name the rules to remove" } else { "that is not saved as it is written; choose" };
        bail!("{lack} from among these:\n{}", lines(&kept).trim_end());
    }
    AllowanceFile::saved(machine).remove(folder, given)?;
    named.map(|record| AllowanceFile::in_folder(&record.dir).remove(folder, given)).transpose()?;
    say(format_args!("removed {}. A running session keeps it until it ends", Allowance::words(given)));
    Ok(())
}
