//! `brig why`: what a plan allows for one path or host, which rule decides it, and what would change it.

use std::net::ToSocketAddrs;
use std::path::Path;

use anyhow::{Result, anyhow};
use brig_sandbox::Access;

use super::Plan;
use crate::config::Allowance;
use crate::host::paths::resolve;
use crate::host::text::shell_word;
use crate::net::egress::blocked::Wanted;
use crate::net::{Host, Target};
use crate::workspace::Rules;

/// `subject` is a path if it exists or looks like one, and else a host.
pub fn why(plan: &Plan, subject: &str) -> Result<String> {
    if !plan.config.sandbox.enabled {
        return Ok(format!("{subject}: allowed\n  rule: `sandbox.enabled` is false, so there is no jail\n"));
    }
    // git's way of naming a repository on an SSH server.
    let ssh =
        subject.split_once('@').and_then(|(_, rest)| rest.split_once(':')).map(|(host, _)| format!("ssh://{host}:22"));
    let subject = ssh.as_deref().filter(|_| !subject.contains("://")).unwrap_or(subject);
    let path = plan.machine.absolute(Path::new(subject), &plan.machine.cwd);
    let url_host = subject
        .split_once("://")
        .map(|(scheme, rest)| (rest.split('/').next().unwrap_or(rest), if scheme == "http" { 80 } else { 443 }));
    let is_path = url_host.is_none()
        && (subject.starts_with(['.', '~']) || subject.contains('/') || path.symlink_metadata().is_ok());
    let (shown, [verdict, rule, change]) = if is_path {
        let real = resolve(&path).real;
        (real.display().to_string(), about_path(plan, &real))
    } else {
        let (host, port) = url_host.unwrap_or((subject, 443));
        let target = Target::parse(host, port)
            .map_err(|why| anyhow!("`{subject}` is not a host: {why}. For a path, write ./{subject}"))?;
        let or_path = if host == subject && !host.contains(':') {
            format!(" (as a host; for a path, write ./{subject})")
        } else {
            String::new()
        };
        let [verdict, rule, change] = about_host(plan, &target, url_path(subject));
        (target.to_string(), [verdict + &or_path, rule, change])
    };
    Ok(crate::host::text::inert(&format!("{shown}: {verdict}\n  rule: {rule}\n  to change it: {change}\n"))
        .into_owned())
}

/// The path and query of a URL.
fn url_path(subject: &str) -> Option<&str> {
    let (_, rest) = subject.split_once("://")?;
    rest.find('/').map(|start| &rest[start..])
}

fn about_host(plan: &Plan, target: &Target, path: Option<&str>) -> [String; 3] {
    if target.host.to_string() == crate::model::ANTHROPIC_HOST {
        let verdict = "reached by an agent, through the broker";
        return [verdict, "only the paths that the agent needs pass", "no flag does"].map(String::from);
    }
    // The user has typed this name, so it may go to the resolver.
    let found = if let Host::Name(name) = &target.host { (&**name, 0).to_socket_addrs().ok() } else { None };
    let addresses = Vec::from_iter(found.into_iter().flatten().map(|address| address.ip()));
    let is_unresolved = addresses.is_empty() && matches!(target.host, Host::Name(_));
    if let Some(blocked) = (Wanted { target: target.clone(), is_lookup: false, addresses }).blocked_by(&plan.rules) {
        let (flags, words) = (Allowance::flags(&blocked.remedy), Allowance::words(&blocked.remedy));
        let change = if flags.is_empty() {
            "remove its rules".into()
        } else {
            format!("{flags}, or brig allow {words} [--save]")
        };
        return ["blocked".into(), blocked.reason, change];
    }
    if let Some(patterns) = plan.rules.patterns_for(target) {
        let (path, query) = path.map(|path| path.split_once('?').unwrap_or((path, ""))).unzip();
        let may_get = |path: &str| {
            path.parse().is_ok_and(|path| patterns.iter().any(|it| it.matches("GET", &path, query.unwrap_or_default())))
        };
        let verdict = match path.map(may_get) {
            None => "allowed for some requests",
            Some(true) => "a GET of that path is allowed",
            Some(false) => "a GET of that path is blocked",
        };
        let rule = format!("{} in rules ({})", serde_json::json!(patterns), plan.config_origin());
        return [verdict.into(), rule, "change that entry".into()];
    }
    let listed = plan.config.sandbox.network.host_ports.iter().find(|ports| ports.each().contains(&target.port));
    let (entry, allowance) = match (plan.rules.rule_for(target), listed.copied().unwrap_or(target.port.into())) {
        (Some(rule), _) => (format!("`{rule}` in allowed_domains"), Allowance::Host(rule.clone())),
        (None, ports) => (format!("{ports} in host_ports"), Allowance::HostPort(ports)),
    };
    let verdict = if is_unresolved { "allowed, unless it leads to a private address" } else { "allowed" };
    [verdict.into(), format!("{entry} ({})", plan.origin_of(&allowance)), plan.removal_of(&allowance)]
}

fn about_path(plan: &Plan, real: &Path) -> [String; 3] {
    let flag = |flag: &str, path: &Path| format!("{flag} {}", shell_word(&path.to_string_lossy()));
    let (rules, workspace) = (&plan.config.sandbox.filesystem, &plan.record.facts.workspace);
    let listed = |key: &str, list: &[std::path::PathBuf]| {
        let entry = list.iter().find(|entry| match plan.pattern(entry) {
            Some(pattern) => Rules { patterns: [pattern.glob].into(), ..Rules::default() }.cover(real),
            None => real.starts_with(resolve(&plan.machine.absolute(entry, workspace)).real),
        })?;
        let origin = match key {
            "allow_read" => format!(" ({})", plan.origin_of(&Allowance::Read(entry.clone()))),
            "allow_write" => format!(" ({})", plan.origin_of(&Allowance::Write(entry.clone()))),
            _ => String::new(),
        };
        Some(format!("`{}` in {key}{origin}", entry.display()))
    };
    let no_flag = || "remove that entry from the profile; it wins over every flag".to_owned();
    if let Some(rule) = listed("deny_read", &rules.deny_read) {
        return ["hidden".into(), rule, no_flag()];
    }
    let own = [plan.machine.config_dir(), plan.machine.state_dir()];
    if own.iter().chain(&plan.private_files).any(|private| real.starts_with(resolve(private).real)) {
        return [
            "hidden".into(),
            "brig's own config and records, and the model's login, are never shown".into(),
            "nothing does".into(),
        ];
    }
    if plan.hides(real) {
        let rule = if plan.is_in_copy(real) {
            "it is of a kind that holds secrets, and git does not have it"
        } else {
            "it lies beside programs, and is none"
        };
        return ["hidden".into(), rule.into(), flag("--allow-read", real)];
    }
    if plan.policy.files.iter().any(|file| file.path == real) {
        return [
            "replaced".into(),
            "the jail has a version that brig wrote, without any secret".into(),
            flag("--allow-read", real),
        ];
    }
    let is_under_home = real.starts_with(&plan.places.home) && real.exists();
    if !is_under_home && plan.policy.grant_for(real).is_some_and(|grant| grant.access == Access::Scratch) {
        return [
            "writable, but not the host's".into(),
            "the jail has a folder of its own there".into(),
            "--allow-read or --allow-write a folder below it".into(),
        ];
    }
    let Some(grant) = plan.policy.grant_for(&plan.in_jail(real)).filter(|grant| grant.host_path().is_some()) else {
        let rule = "the jail has only system folders, toolchains, the workspace and what is granted; its HOME and /tmp are its own";
        return ["absent".into(), rule.into(), format!("{}, or --allow-write", flag("--allow-read", real))];
    };
    if let Some(rule) = listed("deny_write", &rules.deny_write) {
        return ["read-only".into(), rule, no_flag()];
    }
    if let Some(layout) = plan.layout.as_ref().filter(|_| plan.is_in_copy(real) && grant.access.is_writable()) {
        let or_deny = format!("{}, or --deny-read", flag("--deny-write", real));
        return match listed("protect", &rules.protect) {
            _ if !layout.lands => ["writable, with changes held for review".into(), "`review` is on".into(), or_deny],
            Some(rule) => ["writable, with changes held for `brig apply`".into(), rule, "remove that entry".into()],
            None if layout.protects(real) => [
                "writable, with changes held for `brig apply`".into(),
                "git, an editor, a shell or an agent on the host would run or obey it".into(),
                format!("{} shares it", flag("--allow-write", real)),
            ],
            None => [
                "writable, with changes landing as they are made".into(),
                format!("{} is the workspace", workspace.display()),
                or_deny,
            ],
        };
    }
    let lists = [
        ("allow_write", &rules.allow_write),
        ("allow_sockets", &rules.allow_sockets),
        ("allow_devices", &rules.allow_devices),
        ("allow_read", &rules.allow_read),
    ];
    let granted = lists.into_iter().find_map(|(key, list)| listed(key, list)).filter(|_| grant.path != *workspace);
    let rule = granted.unwrap_or_else(|| {
        let role = match grant.access {
            _ if grant.path == *workspace => "the workspace",
            Access::System => "a system folder",
            Access::Read => "part of a toolchain",
            Access::Borrowed => "a tool's installation or cache",
            _ => "a folder that the workspace needs",
        };
        format!("{} is {role}", grant.path.display())
    });
    match grant.access {
        Access::System | Access::Read => {
            ["read-only".into(), rule, format!("{}, or --deny-read", flag("--allow-write", real))]
        }
        Access::Borrowed => {
            ["lent: the jail can change its own view, and never your files".into(), rule, flag("--deny-read", real)]
        }
        Access::Socket | Access::Device => ["usable".into(), rule, flag("--deny-read", real)],
        _ => ["writable".into(), rule, format!("{}, or --deny-read", flag("--deny-write", real))],
    }
}
