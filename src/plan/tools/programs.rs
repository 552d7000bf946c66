//! The programs on PATH, and what each needs in order to start.

use std::io::Read;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use brig_sandbox::Access;
use indexmap::IndexSet;

use super::places::{entries, expand};
use super::table::{CONDA, INSTALLATION, INSTALLATION_MARKS};
use super::wrappers::Wrapper;
use crate::host::paths::{real, resolve};
use crate::host::text::{shell_word, shown};
use crate::host::tree::HOST;
use crate::plan::Draft;
use crate::workspace::is_secret;

/// Their programs need nothing outside the system's folders, and are too many to look at.
const DISTRIBUTION: [&str; 3] = ["/usr/bin", "/usr/sbin", "/nix/store"];

const SHELLS: [&str; 5] = ["sh", "bash", "dash", "zsh", "ksh"];
/// A longer script is a program of its own.
const WRAPPER_LIMIT: u64 = 8 << 10;
/// How many scripts may lead to one program.
const MAX_STEPS: usize = 4;

/// A folder in which a tool installs programs.
pub struct Bin {
    pub on_host: PathBuf,
    pub in_jail: PathBuf,
}

/// The words after `#!` in the first line of a script.
fn first_line(script: &Path) -> Option<Vec<PathBuf>> {
    let mut start = [0; 256];
    let length = std::fs::File::open(script).and_then(|mut file| file.read(&mut start)).ok()?;
    let text = String::from_utf8_lossy(start[..length].strip_prefix(b"#!")?);
    Some(text.lines().next()?.split_whitespace().map(PathBuf::from).collect())
}

fn is_of_distribution(real: &Path) -> bool {
    DISTRIBUTION.iter().any(|system| real.starts_with(system))
}

fn packages_around(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|above| above.ends_with("node_modules")).last()
}

fn is_program(real: &Path) -> bool {
    real.metadata().is_ok_and(|file| file.is_file() && file.mode() & 0o111 != 0)
}

/// `programs`, and all that they lead to: the interpreter of each script, and what `follow` picks from a wrapper.
fn with_all_they_run(
    programs: impl IntoIterator<Item = PathBuf>,
    home: &Path,
    follow: impl Fn(&Path, Wrapper) -> Vec<PathBuf>,
) -> IndexSet<PathBuf> {
    let next_steps = |script: &PathBuf| {
        let line = is_program(script).then(|| first_line(script)).flatten().unwrap_or_default();
        let is_shell = line.iter().any(|word| SHELLS.iter().any(|shell| word.ends_with(shell)));
        let file = is_shell.then(|| real(script)).filter(|file| !is_of_distribution(file));
        let text = file.and_then(|file| HOST.read(&file, WRAPPER_LIMIT).ok());
        let wrapped = text.map(|text| follow(script, Wrapper::parse(&String::from_utf8_lossy(&text), script, home)));
        line.into_iter().take(1).filter(|interpreter| interpreter.is_absolute()).chain(wrapped.into_iter().flatten())
    };
    let (mut found, mut done) = (IndexSet::from_iter(programs), 0);
    for _ in 0..MAX_STEPS {
        let next = Vec::from_iter(found.iter().skip(done).flat_map(next_steps));
        done = found.len();
        found.extend(next);
    }
    found
}

impl Draft {
    /// Sets PATH.
    pub(super) fn add_programs(&mut self, bins: Vec<Bin>) {
        let mut path = IndexSet::<PathBuf>::new();
        for folder in IndexSet::<PathBuf>::from_iter(self.machine.path_folders()) {
            let is_future_bin = || !folder.exists() && bins.iter().any(|bin| real(&bin.in_jail) == real(&folder));
            if self.add_path_folder(&folder) || is_future_bin() {
                path.insert(self.in_jail(&folder));
            }
        }
        let real_folders = Vec::from_iter(path.iter().map(|folder| real(folder)));
        for Bin { on_host, in_jail } in bins {
            let real = if self.has_users_home() { real(&in_jail) } else { in_jail.clone() };
            let is_on_path = self.has_users_home() && real_folders.contains(&real);
            if is_on_path && on_host.exists() {
                self.lend(&on_host, in_jail.clone(), true);
                self.keep_from_emptying(&real);
            }
            if let Some(kept) = &mut self.kept {
                kept.bins.push(real);
            }
            if !is_on_path || !on_host.exists() {
                path.insert(in_jail);
            }
        }
        self.set_var("PATH", std::env::join_paths(path).unwrap_or_default());
    }

    /// pip moves a folder away if it is about to remove all that is in it, and a mount point cannot be moved.
    fn keep_from_emptying(&mut self, bin: &Path) {
        if self.policy.grant_for(bin).is_some_and(|grant| grant.access == Access::Borrowed)
            && entries(bin).nth(8).is_none()
        {
            self.add_file(bin.join(".brig"), "");
        }
    }

    /// Says whether the jail has the folder.
    fn add_path_folder(&mut self, folder: &Path) -> bool {
        let resolved = resolve(folder);
        let real = &resolved.real;
        let was_shown = self.policy.shows_host_at(real);
        if !self.show(folder) {
            let why = self.trust().explain(resolved.link_paths()).filter(|_| resolved.exists);
            self.notes.extend(why.map(|why| format!("left {} off PATH, because {why}", shown(folder))));
            return false;
        }
        let is_system = self.policy.grant_for(real).is_some_and(|grant| grant.access == Access::System);
        if self.is_in_copy(real) || is_of_distribution(real) || real.ends_with("shims") {
            return true;
        }
        if self.add_installation(real) {
            return true;
        }
        if !was_shown && !is_system {
            self.hide_all_but_programs(real);
            self.show_libraries_beside(real);
        }
        if self.trust().may_run(&real.join("program")) {
            let needed =
                with_all_they_run(entries(real), &self.machine.home, |script, it| self.safe_to_grant(script, it));
            needed.iter().for_each(|program| self.add_program(program));
        }
        true
    }

    /// Of the files that a wrapper names, the code to which it hands over. Any other may be a key or a login.
    fn safe_to_grant(&self, script: &Path, wrapper: Wrapper) -> Vec<PathBuf> {
        let packages = wrapper.arguments.into_iter().filter(|path| packages_around(&real(path)).is_some());
        let code = Vec::from_iter(wrapper.programs.into_iter().chain(packages));
        if code.is_empty() || self.trust().may_run(script) { code } else { Vec::new() }
    }

    /// Whether many programs keep their files, and their secrets, below `prefix`.
    fn is_shared_prefix(&self, prefix: &Path) -> bool {
        !self.is_fit(prefix) || prefix == self.machine.home.join(".local") || prefix == Path::new("/usr/local")
    }

    /// As `make install` lays them out.
    fn show_libraries_beside(&mut self, bin: &Path) {
        if let Some(prefix) = bin.parent().filter(|prefix| bin.ends_with("bin") && !self.is_shared_prefix(prefix)) {
            ["lib", "lib64", "libexec"].iter().for_each(|name| _ = self.show(&prefix.join(name)));
        }
    }

    /// Grants the installation that the real folder `bin` belongs to, and says whether there is one.
    fn add_installation(&mut self, bin: &Path) -> bool {
        let Some(prefix) = bin.parent() else { return false };
        if self.is_shared_prefix(prefix) || INSTALLATION_MARKS.iter().all(|mark| expand(prefix, mark).is_empty()) {
            return false;
        }
        let is_lent = self.policy.grant_for(prefix).is_some_and(|grant| grant.access == Access::Borrowed);
        let is_tainted = super::has_logged_secret(prefix, CONDA);
        let of_conda = CONDA.iter().filter(|_| prefix.join("conda-meta").exists());
        for &(part, how) in INSTALLATION.iter().chain(of_conda).filter(|_| !is_lent) {
            expand(prefix, part).into_iter().for_each(|path| self.add_part(&path, Some(path.clone()), how, is_tainted));
        }
        // A virtual environment runs on another's Python.
        let python = Some(bin.join("python")).filter(|python| python.is_symlink() && !real(python).starts_with(prefix));
        python.into_iter().for_each(|python| self.add_program(&python));
        true
    }

    /// Grants what a link or a script leads to: a whole installation or package, or else the one file.
    fn add_program(&mut self, program: &Path) {
        let resolved = resolve(program);
        if resolved
            .link_paths()
            .chain([&resolved.real])
            .all(|step| self.policy.grant_for(step).is_some_and(|it| it.host_path().is_some() || it.path == *step))
        {
            return;
        }
        let is_code = is_program(&resolved.real) || packages_around(&resolved.real).is_some();
        if !is_code || self.trust().doubts(resolved.link_paths()) || self.hides(&resolved.real) {
            return;
        }
        for place in resolved.link_paths().chain([&resolved.real]) {
            let Some(folder) = place.parent().filter(|_| !self.policy.shows_host_at(place)) else { continue };
            match packages_around(place) {
                Some(packages) => _ = self.show(packages),
                None => _ = self.add_installation(folder),
            }
        }
        if self.policy.shows_host_at(&resolved.real) || !is_secret(&resolved.real) {
            self.show(program);
        }
    }

    /// What to do about a program that the jail could not find or start, or whose wrapper could not.
    pub fn advice_for(&self, program: &str) -> Option<String> {
        let on_host = match program.contains('/') {
            true => self.machine.absolute(Path::new(program), &self.machine.cwd),
            false => self.machine.which(program)?,
        };
        let all = |_: &Path, it: Wrapper| [it.programs, it.arguments, it.helpers].concat();
        let steps = with_all_they_run(Some(on_host).filter(|it| is_program(it)), &self.machine.home, all)
            .into_iter()
            .map(|step| resolve(&step));
        let steps = steps.filter(|step| step.real.is_file() && !self.hides(&step.real));
        let mut needed = steps.flat_map(|step| Vec::from_iter(step.link_paths().chain([&step.real]).cloned()));
        let is_absent = |path: &PathBuf| {
            self.policy
                .grant_for(&self.in_jail(path))
                .is_none_or(|grant| grant.host_path().is_none() && grant.path != *path)
        };
        let absent = needed.find(is_absent)?;
        let folder = absent.parent().map(|bin| bin.parent().filter(|_| bin.ends_with("bin")).unwrap_or(bin))?;
        let folder = if self.machine.home.starts_with(folder) { &absent } else { folder };
        Some(format!(
            "it needs {}, which the jail lacks. To grant it: --allow-read {}",
            shown(&absent),
            shell_word(&shown(folder))
        ))
    }
}
