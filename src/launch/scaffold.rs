//! Making what a plan needs on the host.

use std::collections::HashSet;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use brig_sandbox::write_beneath;

use crate::host::files::{create_private, remove_tree, reopen_folder};
use crate::host::tree::{HOST, if_present};
use crate::plan::{FIXTURE_DATES, Plan, Scaffold};
use crate::store::Kind;

const COPY_FILE_LIMIT: u64 = 100_000;
const COPY_BYTE_LIMIT: u64 = 2 << 30;
const EVALS: [&str; 6] = ["evals", "evals.yaml", "evals.yml", "evals.json", "evals.jsonl", ".craboodle-base.yaml"];

/// A file, whatever its name.
type Inode = (u64, u64);

/// The context of an error in the scaffold, which is the config's fault more often than not.
#[derive(Debug)]
pub struct CannotMake(PathBuf);

impl std::fmt::Display for CannotMake {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "cannot make {}", self.0.display())
    }
}

pub fn build(plan: &Plan) -> Result<()> {
    for step in &plan.scaffold {
        perform(plan, step).with_context(|| CannotMake(step.path().to_owned()))?;
    }
    Ok(())
}

/// Only the plan's empty folders, and the links to them.
pub fn make_folders(plan: &Plan) -> Result<()> {
    let is_wanted = |step: &&Scaffold| matches!(step, Scaffold::Folder { .. } | Scaffold::Link { .. });
    plan.scaffold.iter().filter(is_wanted).try_for_each(|step| perform(plan, step))
}

/// Whether this is where a skill or a plugin keeps its own evals, with what they expect.
pub fn is_eval(path: &Path) -> bool {
    let is_named = path.file_name().is_some_and(|name| EVALS.iter().any(|evals| name.eq_ignore_ascii_case(evals)));
    is_named
        && ["SKILL.md", ".claude-plugin", "skills", "commands", "agents", "hooks"]
            .iter()
            .any(|mark| path.with_file_name(mark).exists())
}

fn unless_there(made: std::io::Result<()>) -> Result<()> {
    Ok(made.or_else(|error| if error.kind() == std::io::ErrorKind::AlreadyExists { Ok(()) } else { Err(error) })?)
}

fn perform(plan: &Plan, step: &Scaffold) -> Result<()> {
    let parent = step.path().parent().context("it has no parent")?;
    match step {
        Scaffold::FreshFolder { path } => super::make_project(path),
        Scaffold::Folder { path } => Ok(create_private(path)?),
        Scaffold::File { root, path, content } => Ok(write_beneath(root, path.strip_prefix(root)?, content)?),
        Scaffold::Copy { from, path } => {
            let files = plan.private_files.iter().filter_map(|file| file.metadata().ok());
            let private = files.map(|meta| (meta.dev(), meta.ino())).collect();
            fs::create_dir_all(parent)?;
            // What is hidden stays out, unless the config names a folder in it outright.
            let source = plan.trust().follow(from)?;
            let hidden = plan.hidden_paths().into_iter().filter(|hidden| !source.starts_with(hidden)).collect();
            Copier { plan, hidden, private, ancestors: Vec::new(), files: 0, bytes: 0 }
                .copy(&source, path)
                .with_context(|| format!("copying {}", from.display()))
        }
        Scaffold::Link { path, target } => {
            fs::create_dir_all(parent)?;
            unless_there(std::os::unix::fs::symlink(target, path))
        }
        Scaffold::Touch { path } => unless_there(fs::File::create_new(path).map(drop)),
        Scaffold::Clear { path, except } => {
            reopen_folder(parent).and_then(|()| reopen_folder(path))?;
            for (name, _) in if_present(HOST.list(path))?.unwrap_or_default() {
                if except.iter().all(|kept| name != *kept) {
                    remove_tree(&path.join(name))?;
                }
            }
            Ok(())
        }
        Scaffold::GitInit { path, commit } => {
            // Only what brig put there: a folder of the user's may hold files that are to stay hidden.
            let made = plan.scaffold.iter().filter_map(|step| step.path().strip_prefix(path).ok()?.to_str());
            let made: Vec<&str> = if plan.is_fresh { vec!["."] } else { made.filter(|it| !it.is_empty()).collect() };
            init_repository(plan, path, commit.then_some(&made[..]))
        }
    }
}

/// Makes a repository in a folder that no jail has had, with a commit of the paths in `committed`.
pub fn init_repository(plan: &Plan, folder: &Path, committed: Option<&[&str]>) -> Result<()> {
    git(plan, folder, &["init", "-q", "--initial-branch=main"])?;
    let Some(paths) = committed else { return Ok(()) };
    git(plan, folder, &[&["add", "--"], paths].concat())?;
    git(plan, folder, &["commit", "-q", "--allow-empty", "-m", "Initial commit"])
}

/// Only ever on a repository that brig has just made, and with none of the host's settings.
fn git(plan: &Plan, folder: &Path, args: &[&str]) -> Result<()> {
    let output = Command::new(plan.trust().git().context("`project.git_init` needs git; install it")?)
        .args(["-c", "user.name=brig", "-c", "user.email=brig@example.com", "-c", "maintenance.auto=false"])
        .args(args)
        .env_clear()
        .envs([("GIT_CONFIG_GLOBAL", "/dev/null"), ("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_LITERAL_PATHSPECS", "1")])
        .envs(FIXTURE_DATES.into_iter().filter(|_| plan.config.has_fixture()))
        .current_dir(folder)
        .stdin(Stdio::null())
        .output()?;
    ensure!(output.status.success(), "git {} failed: {}", args[0], String::from_utf8_lossy(&output.stderr).trim());
    Ok(())
}

struct Copier<'a> {
    plan: &'a Plan,
    hidden: Vec<PathBuf>,
    /// Left out: the persona and the like may lie inside a skill's or plugin's folder.
    private: HashSet<Inode>,
    ancestors: Vec<Inode>,
    files: u64,
    bytes: u64,
}

impl Copier<'_> {
    /// A skill of the user's may have an `.env` beside it. A scenario's own are part of the scenario.
    fn is_users_secret(&self, from: &Path, to: &Path) -> bool {
        let is_set_up = self.plan.agent_config_on_host().is_some_and(|config| to.starts_with(config));
        is_set_up && self.plan.record.facts.kind == Kind::Run && from.is_file() && crate::workspace::is_secret(from)
    }

    /// `from` is a real path.
    fn copy(&mut self, from: &Path, to: &Path) -> Result<()> {
        // A dangling link has nothing to copy, and a link to a folder above has nothing new.
        let Ok(meta) = from.metadata() else { return Ok(()) };
        let inode = (meta.dev(), meta.ino());
        if self.private.contains(&inode)
            || self.ancestors.contains(&inode)
            || self.hidden.iter().any(|hidden| from.starts_with(hidden))
            || (!self.ancestors.is_empty() && (self.plan.hides_by_kind(from) || self.is_users_secret(from, to)))
        {
            return Ok(());
        }
        (self.files, self.bytes) = (self.files + 1, self.bytes + meta.len());
        ensure!(
            self.files <= COPY_FILE_LIMIT && self.bytes <= COPY_BYTE_LIMIT,
            "it is over the limit of {COPY_FILE_LIMIT} files or {} GiB; name a smaller folder",
            COPY_BYTE_LIMIT >> 30
        );
        if meta.is_file() {
            fs::copy(from, to).with_context(|| from.display().to_string())?;
            fs::set_permissions(to, fs::Permissions::from_mode(meta.mode() & 0o755 | 0o600))?;
        } else if meta.is_dir() {
            fs::create_dir_all(to)?;
            self.ancestors.push(inode);
            for entry in fs::read_dir(from)? {
                let entry = entry?;
                let name = entry.file_name();
                if name != ".git" && name != ".credentials.json" && !is_eval(&entry.path()) {
                    let real = if entry.file_type()?.is_symlink() {
                        self.plan.trust().follow(&entry.path())?
                    } else {
                        entry.path()
                    };
                    self.copy(&real, &to.join(&name))?;
                }
            }
            self.ancestors.pop();
        }
        Ok(())
    }
}
