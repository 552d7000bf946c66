//! Showing a plan, to people and to programs, with its secrets masked.

use std::convert::Infallible;
use std::fmt::Write;
use std::path::Path;

use brig_sandbox::{Access, Denies, Grant, Listener, Policy};
use serde_json::{Value, json};

use super::{Blank, Kept, Plan, Scaffold, listener_address};
use crate::config::{Allowance, MASK};
use crate::host::text::{inert, shell_word, word};
use crate::workspace::Layout;

/// Longer files are shown to people by their size.
const SHOWN_FILE_LIMIT: usize = 8192;

/// The values that are never shown, wherever they stand.
struct Masks(Vec<String>);

impl Masks {
    /// Those that the config holds, and the variables that the launch will pass in: the command may repeat one.
    fn of(plan: &Plan) -> Masks {
        let passed = plan.blanks.iter().filter_map(|blank| match blank {
            Blank::Variable(name) => std::env::var(name).ok(),
            _ => None,
        });
        Masks(passed.chain(plan.config.masked().1).filter(|secret| !secret.is_empty()).collect())
    }

    /// A short secret is masked only where it is a whole value: `1` is in too many other places.
    fn apply(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| {
            let in_json = json!(secret).to_string();
            match secret.len() {
                ..8 if text == *secret => MASK.to_owned(),
                ..8 => text.replace(&in_json, &json!(MASK).to_string()),
                _ => text.replace(secret, MASK).replace(&in_json[1..in_json.len() - 1], MASK),
            }
        })
    }
}

impl Plan {
    /// The policy, with words in place of what the launch supplies.
    fn shown_policy(&self) -> Policy {
        let describe = |blank: &Blank| match blank {
            Blank::Address(index) => {
                listener_address(&self.policy, *index).map(|it| it.to_string()).unwrap_or_default()
            }
            Blank::Variable(_) => MASK.into(),
            Blank::SystemCertificates => "(the system's certificates)".into(),
            Blank::ExtraCertificates => "(your own, and any that brig makes for this launch)".into(),
            Blank::Token
            | Blank::Placeholder
            | Blank::PlaceholderEnd(_)
            | Blank::OraclePlaceholder
            | Blank::Credential(_) => "<placeholder>".into(),
        };
        let Ok(mut policy) = self.fill::<Infallible>(&self.policy, |blank| Ok(describe(blank)));
        policy.grants.sort_by(|a, b| a.path.cmp(&b.path));
        policy
    }

    fn shown_model(&self) -> Option<String> {
        Some(match self.model.as_ref()?.source.login() {
            Some(login) => format!("{}, with the host's {}", login.address, login.kind),
            None => "a scripted model".to_owned(),
        })
    }
}

fn describe(grant: &Grant) -> String {
    let access = serde_json::to_value(&grant.access).unwrap_or_default();
    if grant.access == Access::System { "read".into() } else { crate::host::json::text(&access["access"]).into() }
}

/// The plan as `--print --json` shows it.
pub fn render_json(plan: &Plan) -> serde_json::Result<Value> {
    let (policy, masks) = (plan.shown_policy(), Masks::of(plan));
    let to_json = |path: &Path| serde_json::to_value(path);
    let file =
        |file: &brig_sandbox::File| Ok(json!({"path": to_json(&file.path)?, "content": masks.apply(&file.content)}));
    let listeners: Vec<Value> = plan
        .services
        .iter()
        .zip(&policy.listeners)
        .map(|(service, listener)| json!({"serves": service, "on": listener}))
        .collect();
    let mut scaffold = serde_json::to_value(&plan.scaffold)?;
    for content in scaffold.as_array_mut().into_iter().flatten().filter_map(|step| step.get_mut("content")) {
        *content = masks.apply(content.as_str().unwrap_or_default()).into();
    }
    Ok(json!({
        "version": 1,
        "backend": plan.backend,
        "argv": policy.argv.iter().map(|word| masks.apply(&word.to_string_lossy())).collect::<Vec<_>>(),
        "cwd": to_json(&policy.cwd)?,
        "env": policy.env.iter().map(|(name, value)| (name.clone(), masks.apply(value).into())).collect::<serde_json::Map<_, _>>(),
        "scaffold": scaffold,
        "files": policy.files.iter().map(file).collect::<serde_json::Result<Vec<Value>>>()?,
        "mounts": serde_json::to_value(&policy.grants)?,
        "kept": plan.kept.as_ref().map(|kept| json!({"in": kept.folder.to_string_lossy(), "paths": kept_paths(kept).collect::<Vec<_>>()})),
        "copy": plan.layout.as_ref().map(copy_lines),
        "guards": serde_json::to_value(&policy.guards)?,
        "network": {
            "allowed_domains": plan.rules.allowed, "host_ports": plan.rules.host_ports, "publish": plan.config.sandbox.network.publish,
            "rules": plan.rules.narrowed,
            "allow_local_binding": policy.allow_binding, "listeners": listeners, "credentials": plan.credentials(), "model": plan.shown_model(),
        },
        "origins": plan.origins().iter().map(|(rule, origin)| json!({"rule": rule, "origin": origin})).collect::<Vec<_>>(),
        "limits": policy.limits,
        "seatbelt_profile": plan.seatbelt_profile().ok().flatten(),
        "notes": ([&plan.notes[..], &plan.hints].concat()),
    }))
}

/// The plan as `--print` shows it: the command, quoted for a shell, and all else as comments.
pub fn render(plan: &Plan) -> String {
    let (policy, masks) = (plan.shown_policy(), Masks::of(plan));
    let quoted = |path: &Path| shell_word(&path.to_string_lossy()).into_owned();
    let mut out = String::new();
    let mut section = |title: &str, lines: Vec<String>| {
        if !lines.is_empty() {
            let _ = writeln!(out, "# {title}");
            lines.iter().flat_map(|line| line.lines()).for_each(|line| _ = writeln!(out, "#   {line}"));
        }
    };
    let file = |path: &Path, content: &str| match content.len() {
        size if size > SHOWN_FILE_LIMIT => format!("{} ({size} bytes)", quoted(path)),
        _ => masks.apply(content).lines().fold(quoted(path), |shown, line| format!("{shown}\n  | {line}")),
    };

    section("Backend", vec![word(&plan.backend)]);
    section("Notes", [&plan.notes[..], &plan.hints].concat());
    let step = |step: &Scaffold| match step {
        Scaffold::FreshFolder { path } | Scaffold::Folder { path } => format!("folder {}", quoted(path)),
        Scaffold::File { path, content, .. } => format!("file {}", file(path, content)),
        Scaffold::Copy { from, path } => format!("copy {} to {}", quoted(from), quoted(path)),
        Scaffold::Link { path, target } => format!("link {} -> {}", quoted(path), quoted(target)),
        Scaffold::Touch { path } => format!("file {}", quoted(path)),
        Scaffold::Clear { path, except } if except.is_empty() => format!("clear {}", quoted(path)),
        Scaffold::Clear { path, except } => format!("clear {}, but for {}", quoted(path), except.join(", ")),
        Scaffold::GitInit { path, commit } => {
            format!("git init {}{}", quoted(path), if *commit { ", and commit" } else { "" })
        }
    };
    section("Made on the host first", plan.scaffold.iter().map(step).collect());
    section("Files written for the jail", policy.files.iter().map(|it| file(&it.path, &it.content)).collect());
    if plan.config.sandbox.enabled {
        let mount = |grant: &Grant| {
            let other = if let Access::Link { target } = &grant.access { Some(target) } else { grant.source.as_ref() };
            let other = other.map(|path| format!(" -> {}", quoted(path))).unwrap_or_default();
            format!("{:9} {}{other}", describe(grant), quoted(&grant.path))
        };
        let guards = policy.guards.iter().map(|guard| {
            let what = if guard.denies == Denies::Reading { "hidden" } else { "read-only" };
            format!("{what:9} {}", quoted(&guard.path))
        });
        section("The private copy", plan.layout.iter().flat_map(copy_lines).collect());
        section("Mounts", policy.grants.iter().map(mount).chain(guards).collect());
        plan.kept.iter().for_each(|kept| {
            section(&format!("Kept for later sessions, in {}", quoted(&kept.folder)), kept_paths(kept).collect())
        });
        let paths = plan.origins().into_iter().filter(|(rule, _)| rule.path().is_some());
        section("Granted paths", paths.map(|(rule, origin)| format!("{rule} ({origin})")).collect());
        section("Network", network_lines(plan));
        section("Seatbelt profile", plan.seatbelt_profile().into_iter().flatten().collect());
    }
    let limits = crate::config::without_unset(&plan.config.sandbox.limits, 1);
    section(
        "Limits",
        limits.as_object().into_iter().flatten().map(|(name, value)| format!("{name} {value}")).collect(),
    );

    let _ = writeln!(out, "cd {} && env -i \\", quoted(&policy.cwd));
    for (name, value) in &policy.env {
        let _ = writeln!(out, "  {} \\", shell_word(&format!("{name}={}", masks.apply(value))));
    }
    let words: Vec<String> =
        policy.argv.iter().map(|word| shell_word(&masks.apply(&word.to_string_lossy())).into_owned()).collect();
    let _ = writeln!(out, "  {}", words.join(" "));
    inert(&out).into_owned()
}

fn kept_paths(kept: &Kept) -> impl Iterator<Item = String> {
    kept.own.iter().chain(&kept.layers).map(|path| path.display().to_string())
}

fn copy_lines(layout: &Layout) -> Vec<String> {
    let scope = &layout.scope;
    let landing = match &scope.branch {
        Some(branch) if layout.lands => format!("the branch {} is checked out, and it alone lands", branch.name),
        Some(branch) => format!("the branch {} is checked out, and all changes are held", branch.name),
        None if layout.lands => "ordinary changes land, and protected ones are held".to_owned(),
        None => "all changes are held".to_owned(),
    };
    let mut lines = vec![landing, "files that hold secrets are hidden".to_owned()];
    let rules = [
        ("hidden", &scope.hidden),
        ("denied", &scope.denied),
        ("protected", &scope.protected),
        ("shared", &scope.shared),
    ];
    let named = rules
        .into_iter()
        .flat_map(|(what, rules)| rules.paths.iter().chain(&rules.patterns).map(move |path| (what, path)));
    let named = named.chain(scope.revealed.iter().map(|path| ("handed in", path)));
    lines.extend(named.map(|(what, path)| format!("{what:9} {}", shell_word(&path.text()))));
    lines
}

fn network_lines(plan: &Plan) -> Vec<String> {
    let mut lines: Vec<String> = plan.shown_model().map(|model| format!("model: {model}")).into_iter().collect();
    lines.extend(plan.origins().into_iter().filter_map(|(rule, origin)| match rule {
        Allowance::Host(host) => Some(format!("allow {host} ({origin})")),
        Allowance::HostPort(ports) => Some(format!("host port {ports} ({origin})")),
        Allowance::Publish(ports) => Some(format!("publish {ports} ({origin})")),
        Allowance::Read(_) | Allowance::Write(_) => None,
    }));
    for rule in &plan.rules.narrowed {
        lines.push(format!("send {} only {}", rule.host, json!(rule.allow)));
    }
    for credential in plan.credentials() {
        lines.extend(credential.hosts.iter().map(|host| format!("send the real {} to {host}", credential.env)));
    }
    for login in &plan.registry_logins {
        lines.push(format!(
            "send {}'s login to {} with downloads, if that host is allowed",
            login.tool, login.registry.target
        ));
    }
    lines.push(format!(
        "refuse every other host{}",
        match plan.policy.allow_binding {
            true if plan.backend.capabilities().private_ports || plan.policy.shared.every_port => "",
            true => ", and listening on ports that are not published",
            false => ", and listening on TCP ports",
        }
    ));
    let services = plan.services.iter().zip(&plan.policy.listeners);
    lines.extend(services.map(|(service, &(Listener::Tcp(address) | Listener::Udp(address)))| {
        format!("brig serves {} on {address}", word(service))
    }));
    lines
}
