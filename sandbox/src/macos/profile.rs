//! A policy as a Seatbelt profile. Pure, so that any host can show and test it.
//!
//! In Seatbelt a rule for one operation outranks a later rule for its whole family, so "the last
//! match wins" cannot be relied on. Here a guard is therefore no rule of its own: it is cut out of
//! each rule that would allow the path.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Component, Path};

use crate::error::{Error, Result, Step};
use crate::{Access, Denies, Limits, Listener, Policy};

const BASE: &str = include_str!("base.sb");
/// Below /System, a second name for every user's files.
const DATA_VOLUME: &str = "/System/Volumes/Data";
const READ: &str = "file-read* file-clone process-exec";
/// A hard link is a new name that no guard knows, so only what may be written may be linked.
const WRITE: &str = "file-write* file-link";

/// The profile takes two parameters: `MARK`, a name that is this jail's alone, and `TERMINAL`.
pub fn compile(policy: &Policy) -> Result<String> {
    refuse_the_unenforceable(policy)?;
    let mut profile = Profile(BASE.to_owned());
    profile.files(policy)?;
    profile.network(policy)?;
    Ok(profile.0)
}

fn refuse_the_unenforceable(policy: &Policy) -> Result<()> {
    if policy.limits != Limits::default() {
        return Err(Error::new(Step::Limits, "macOS has no limits for a tree of processes; remove them"));
    }
    if let Some(grant) = policy.grants.iter().find(|grant| grant.needs_mount()) {
        return Err(Error::new(Step::Seatbelt, format!("{} needs a mount; grant a real folder", grant.path.display())));
    }
    let is_plain = |listener: &Listener| matches!(listener, Listener::Tcp(address) if address.ip().is_loopback());
    if !policy.routes.is_empty() || !policy.listeners.iter().all(is_plain) {
        return Err(Error::new(Step::Network, "on macOS a jail has no routes, and its listeners are TCP on loopback"));
    }
    Ok(())
}

fn quote(text: &str) -> Result<String> {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(c.escape_default()),
            _ if c.is_control() => {
                return Err(Error::new(Step::Seatbelt, format!("{text:?} holds a control character; rename it")));
            }
            _ => quoted.push(c),
        }
    }
    Ok(quoted + "\"")
}

/// Seatbelt compares the kernel's own spelling of a path, so any other would match nothing.
fn filter(kind: &str, path: &Path) -> Result<String> {
    let plain: std::path::PathBuf = path.components().collect();
    let is_real = path.is_absolute() && !path.components().any(|part| part == Component::ParentDir);
    let text = plain.to_str().filter(|_| is_real).ok_or_else(|| {
        Error::new(Step::Seatbelt, format!("{path:?} is not a full path in UTF-8; rename it, or name a folder above"))
    })?;
    Ok(format!("({kind} {})", quote(text)?))
}

struct Profile(String);

impl Profile {
    /// A rule with no filter would apply to everything, so each filter gets a rule, and none gets none.
    fn rules(&mut self, head: &str, filters: impl IntoIterator<Item = Result<String>>) -> Result<()> {
        filters.into_iter().try_for_each(|filter| filter.map(|filter| _ = writeln!(self.0, "({head} {filter})")))
    }

    fn heading(&mut self, text: &str) {
        let _ = writeln!(self.0, "\n; {text}");
    }

    /// Allows `operations` in `root`, apart from the `holes`.
    fn allow_around(&mut self, operations: &str, root: &Path, holes: &BTreeSet<&Path>) -> Result<()> {
        let mut filters = vec![filter("subpath", root)?];
        for hole in holes.range(root..).take_while(|hole| hole.starts_with(root)) {
            filters.push(format!("(require-not {})", filter("subpath", hole)?));
        }
        let whole = match &filters[..] {
            [alone] => alone.clone(),
            _ => format!("(require-all\n  {})", filters.join("\n  ")),
        };
        self.rules(&format!("allow {operations}"), [Ok(whole)])
    }

    fn files(&mut self, policy: &Policy) -> Result<()> {
        let guarded = |least: Denies| {
            policy.guards.iter().filter(move |guard| guard.denies >= least).map(|guard| guard.path.as_path())
        };
        let is_guarded = |path: &Path, least: Denies| guarded(least).any(|guard| path.starts_with(guard));
        let granted = |is_wanted: fn(&Access) -> bool| {
            policy.grants.iter().filter(move |grant| is_wanted(&grant.access)).map(|grant| grant.path.as_path())
        };

        self.heading("Files.");
        let unreadable: BTreeSet<&Path> = guarded(Denies::Reading)
            .chain(granted(|access| *access == Access::Empty))
            .chain([Path::new(DATA_VOLUME)])
            .collect();
        for root in granted(|access| matches!(access, Access::System | Access::Read | Access::Write)) {
            if !is_guarded(root, Denies::Reading) {
                self.allow_around(READ, root, &unreadable)?;
            }
        }
        let unwritable: BTreeSet<&Path> = guarded(Denies::Writing)
            .chain(granted(|access| *access != Access::Write))
            .chain([Path::new(DATA_VOLUME)])
            .collect();
        let writable: Vec<&Path> =
            granted(|access| *access == Access::Write).filter(|root| !is_guarded(root, Denies::Writing)).collect();
        writable.iter().try_for_each(|root| self.allow_around(WRITE, root, &unwritable))?;
        let devices = granted(|access| *access == Access::Device).filter(|path| !is_guarded(path, Denies::Writing));
        self.rules("allow file-read* file-write-data file-ioctl", devices.map(|path| filter("subpath", path)))?;
        let handed = policy.files.iter().map(|file| file.path.as_path());
        let is_out_of_reach = |path: &&Path| !policy.shows_host_at(path);
        let handed = handed.filter(is_out_of_reach).filter(|path| !is_guarded(path, Denies::Reading));
        self.rules("allow file-read*", handed.clone().map(|path| filter("literal", path)))?;

        self.heading("The way to each of them, which can be walked.");
        let named = granted(|_| true).chain(guarded(Denies::Reading)).chain(handed);
        let way: BTreeSet<&Path> = named.flat_map(Path::ancestors).collect();
        self.rules("allow file-read-metadata", way.into_iter().map(|path| filter("literal", path)))?;

        self.heading("Bun opens each folder above the one that it works in, and stops if it cannot.");
        let above = writable.iter().copied().chain([policy.cwd.as_path()]).flat_map(|path| path.ancestors().skip(1));
        let above: BTreeSet<&Path> = above.filter(|path| !is_guarded(path, Denies::Reading)).collect();
        self.rules("allow file-read-data", above.into_iter().map(|path| filter("literal", path)))?;

        self.heading("Rules follow paths, so what leads to a rule's path can be neither moved nor replaced.");
        let ruled = granted(|_| true).chain(guarded(Denies::Writing)).flat_map(Path::ancestors);
        let pinned: BTreeSet<&Path> = ruled.filter(|path| writable.iter().any(|root| path.starts_with(root))).collect();
        self.rules("deny file-write-unlink file-write-create", pinned.into_iter().map(|path| filter("literal", path)))
    }

    fn network(&mut self, policy: &Policy) -> Result<()> {
        let shared = &policy.shared;
        let on_ports = |end: &str, ports: BTreeSet<u16>| -> Vec<Result<String>> {
            match shared.every_port {
                true => vec![Ok(format!("({end} ip \"localhost:*\")"))],
                false => ports.iter().map(|port| Ok(format!("({end} tcp \"localhost:{port}\")"))).collect(),
            }
        };
        self.heading("Network.");
        let endpoints = policy.listeners.iter().map(|(Listener::Tcp(address) | Listener::Udp(address))| address.port());
        let reached = endpoints.chain(shared.host_ports.iter().chain(&shared.own_ports).copied());
        self.rules("allow network-outbound", on_ports("remote", reached.collect()))?;
        if policy.allow_binding {
            self.rules(
                "allow network-bind network-inbound",
                on_ports("local", shared.own_ports.iter().copied().collect()),
            )?;
        }

        let socket = |end: &str, path: &Path| Ok(format!("({end} unix-socket {})", filter("subpath", path)?));
        let is_open = |path: &Path| !policy.guards.iter().any(|guard| path.starts_with(&guard.path));
        let given = policy.grants.iter().filter(|grant| grant.access == Access::Socket && is_open(&grant.path));
        let reached = given.map(|grant| &grant.path).chain(&shared.socket_folders);
        self.rules("allow network-outbound", reached.map(|path| socket("remote", path)))?;
        self.rules(
            "allow network-bind network-inbound",
            shared.socket_folders.iter().map(|path| socket("local", path)),
        )?;

        for service in &shared.services {
            match service.strip_suffix('*') {
                // A program that serves its own helpers puts its pid in the name.
                Some(prefix) => self.rules(
                    "allow mach-lookup mach-register",
                    [quote(prefix).map(|prefix| format!("(global-name-prefix {prefix})"))],
                )?,
                None => {
                    self.rules("allow mach-lookup", [quote(service).map(|name| format!("(global-name {name})"))])?
                }
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests;
