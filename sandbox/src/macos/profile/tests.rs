//! The profile is parsed back, and asked what it allows. This checks the rules' logic, not Seatbelt.

use std::iter::Peekable;
use std::str::Chars;

use super::*;
use crate::Grant;
use crate::{File, Guard, Shared};

#[derive(Debug, PartialEq)]
enum Form {
    Word(String),
    Text(String),
    List(Vec<Form>),
}

fn parse(chars: &mut Peekable<Chars<'_>>) -> Vec<Form> {
    let mut forms = Vec::new();
    while let Some(c) = chars.next() {
        match c {
            ')' => break,
            '(' => forms.push(Form::List(parse(chars))),
            ';' => while chars.next_if(|c| *c != '\n').is_some() {},
            '"' => {
                let mut text = String::new();
                while let Some(c) = chars.next().filter(|c| *c != '"') {
                    text.push(match (c == '\\').then(|| chars.next().unwrap()) {
                        Some('n') => '\n',
                        Some('r') => '\r',
                        Some('t') => '\t',
                        escaped => escaped.unwrap_or(c),
                    });
                }
                forms.push(Form::Text(text));
            }
            ' ' | '\n' | '#' => {}
            _ => {
                let rest = std::iter::from_fn(|| chars.next_if(|c| !" \n()".contains(*c)));
                forms.push(Form::Word([c].into_iter().chain(rest).collect()));
            }
        }
    }
    forms
}

fn fits(filter: &Form, subject: &str) -> bool {
    let Form::List(forms) = filter else { return false };
    let [Form::Word(kind), rest @ ..] = &forms[..] else { panic!("{forms:?}") };
    match (kind.as_str(), rest) {
        ("require-all", _) => rest.iter().all(|filter| fits(filter, subject)),
        ("require-not", [filter]) => !fits(filter, subject),
        ("subpath", [Form::Text(root)]) => Path::new(subject).starts_with(root),
        ("literal" | "global-name", [Form::Text(name)]) => subject == name,
        ("sysctl-name", names) => names.contains(&Form::Text(subject.into())),
        ("xpc-service-name-prefix", [Form::Text(prefix)]) => subject.starts_with(&format!("xpc:{prefix}")),
        ("global-name-prefix" | "sysctl-name-prefix", [Form::Text(prefix)]) => subject.starts_with(prefix),
        ("remote" | "local", [_, Form::Text(address)]) => subject == address || address == "localhost:*",
        ("remote" | "local", [_, filter]) => fits(filter, subject),
        _ => false,
    }
}

/// Seatbelt has been seen to take both the last rule and the most specific one. They must agree.
fn allows(policy: &Policy, operation: &str, subject: &str) -> bool {
    let mut matches = Vec::new();
    for rule in parse(&mut compile(policy).unwrap().chars().peekable()) {
        let Form::List(forms) = rule else { panic!("{rule:?} is outside any rule") };
        let is_filtered = forms.iter().any(|form| matches!(form, Form::List(_)));
        if is_filtered && !forms.iter().any(|filter| fits(filter, subject)) {
            continue;
        }
        for form in &forms[1..] {
            let Form::Word(name) = form else { continue };
            if name == operation || name.strip_suffix('*').is_some_and(|family| operation.starts_with(family)) {
                matches.push((name == operation, forms[0] == Form::Word("allow".into())));
            }
        }
    }
    let (last, most_specific) = (matches.last(), matches.iter().max_by_key(|(is_exact, _)| *is_exact));
    assert_eq!(last.map(|rule| rule.1), most_specific.map(|rule| rule.1), "{operation} {subject}");
    last.is_some_and(|rule| rule.1)
}

fn guard(path: &str, denies: Denies) -> Guard {
    Guard { path: path.into(), denies }
}

fn policy() -> Policy {
    Policy {
        grants: vec![
            Grant::new("/System", Access::System),
            Grant::new("/Users/me/work", Access::Write),
            Grant::new("/Users/me/work/vendor/lib", Access::Read),
        ],
        guards: vec![
            guard("/Users/me/work/.git/hooks", Denies::Writing),
            guard("/Users/me/work/a/.env", Denies::Reading),
        ],
        listeners: vec![Listener::Tcp(([127, 0, 0, 1], 50000).into())],
        ..Policy::default()
    }
}

#[test]
fn only_what_is_granted_is_read_or_written() {
    for (path, reads, writes) in [
        ("/Users/me/work/src/main.rs", true, true),
        ("/Users/me/work-other/file", false, false),
        ("/Users/me/work/vendor/lib/file", true, false),
        ("/Users/me/work/.git/hooks/pre-commit", true, false),
        ("/Users/me/work/.git/index", true, true),
        ("/Users/me/work/a/.env", false, false),
        ("/Users/me/.ssh/id_ed25519", false, false),
        ("/Users/me/Documents", false, false),
        ("/System/Library/Frameworks", true, false),
        ("/System/Volumes/Data/Users/me/.ssh/id_ed25519", false, false),
        ("/private/tmp/file", false, false),
    ] {
        for operation in ["file-read-data", "file-read-xattr", "file-clone", "process-exec"] {
            assert_eq!(allows(&policy(), operation, path), reads, "{operation} {path}");
        }
        for operation in ["file-write-data", "file-write-create", "file-write-unlink", "file-write-mode", "file-link"] {
            assert_eq!(allows(&policy(), operation, path), writes, "{operation} {path}");
        }
    }
}

#[test]
fn folders_above_a_rule_cannot_be_moved() {
    for folder in ["/Users/me/work", "/Users/me/work/.git", "/Users/me/work/a", "/Users/me/work/vendor"] {
        assert!(!allows(&policy(), "file-write-unlink", folder), "{folder}");
        assert!(allows(&policy(), "file-write-create", &format!("{folder}/new")), "{folder}");
    }
}

#[test]
fn way_to_a_grant_is_walked_and_its_neighbours_are_not_seen() {
    assert!(allows(&policy(), "file-read-metadata", "/Users/me"));
    assert!(!allows(&policy(), "file-read-metadata", "/Users/me/.cargo/config.toml"));
}

#[test]
fn folders_above_the_work_can_be_listed_and_no_others() {
    let mut policy = Policy { cwd: "/Users/me/source/deep".into(), ..policy() };
    policy.grants.extend([Grant::new("/Users/me/source", Access::Read), Grant::new("/Volumes/a/b", Access::Read)]);
    for (path, lists) in [("/Users", true), ("/Users/me", true), ("/Users/me/.ssh", false), ("/Volumes/a", false)] {
        assert_eq!(allows(&policy, "file-read-data", path), lists, "{path}");
        assert!(!allows(&policy, "file-clone", path) && !allows(&policy, "file-write-create", path), "{path}");
    }
}

#[test]
fn sysctls_give_the_interfaces_and_no_other_process() {
    for (name, reads, writes) in [
        ("net.routetable.0.0.3.0", true, false),
        ("kern.grade_cputype", false, true),
        ("kern.hostname", true, false),
        ("kern.procargs", false, false),
        ("kern.procargs2", false, false),
        ("kern.proc.all", false, false),
    ] {
        let found = ["sysctl-read", "sysctl-write"].map(|operation| allows(&policy(), operation, name));
        assert_eq!(found, [reads, writes], "{name}");
    }
}

#[test]
fn xpc_services_are_denied_by_a_rule_of_their_own() {
    assert!(
        compile(&policy()).unwrap().lines().any(|line| line == r#"(deny mach-lookup (xpc-service-name-prefix ""))"#)
    );
    assert!(!allows(&policy(), "mach-lookup", "xpc:com.example.helper"));
}

#[test]
fn guard_wins_over_a_deeper_grant_and_an_empty_folder_does_not() {
    let mut policy = policy();
    policy.grants.extend([
        Grant::new("/Users/me/work/.git/hooks/mine", Access::Write),
        Grant::new("/Users/me/work/state", Access::Empty),
        Grant::new("/Users/me/work/state/one/home", Access::Write),
    ]);
    policy.files.push(File { path: "/Users/me/work/state/one/excludes".into(), content: String::new() });
    assert!(!allows(&policy, "file-write-data", "/Users/me/work/.git/hooks/mine"));
    assert!(allows(&policy, "file-write-data", "/Users/me/work/state/one/home/file"));
    assert!(!allows(&policy, "file-read-data", "/Users/me/work/state/one/audit"));
    assert!(allows(&policy, "file-read-data", "/Users/me/work/state/one/excludes"));
    assert!(!allows(&policy, "file-write-data", "/Users/me/work/state/one/excludes"));
}

#[test]
fn no_name_breaks_out_of_its_quotes() {
    let pieces = ["\"", "\\", ")", "(allow default)", "\n", ";", "é ", "#", "n"];
    let count = |policy: &Policy| parse(&mut compile(policy).unwrap().chars().peekable()).len();
    let hiding = |path: &str| Policy { guards: vec![guard(path, Denies::Reading)], ..policy() };
    for name in pieces.iter().flat_map(|a| pieces.iter().flat_map(move |b| pieces.map(|c| format!("{a}{b}{c}")))) {
        let path = format!("/Users/me/work/{name}");
        assert_eq!(count(&hiding(&path)), count(&hiding("/Users/me/work/plain")), "{name:?}");
        assert!(!allows(&hiding(&path), "file-read-data", &path), "{name:?}");
    }
}

#[test]
fn path_that_would_match_nothing_is_refused() {
    for path in ["relative", "/Users/me/work/../x", "/Users/me/\u{1b}[2J"] {
        let error = compile(&Policy { guards: vec![guard(path, Denies::Reading)], ..policy() }).unwrap_err();
        assert!(error.to_string().contains("rename it"), "{error}");
    }
}

#[test]
fn limits_and_mounts_are_refused() {
    let limits = Limits { processes: Some(10), ..Limits::default() };
    assert_eq!(compile(&Policy { limits, ..policy() }).unwrap_err().step, Step::Limits);
    let grants = vec![Grant::new("/tmp", Access::Scratch)];
    assert!(compile(&Policy { grants, ..policy() }).unwrap_err().cause.contains("needs a mount"));
}

#[test]
fn loopback_is_closed_but_for_the_named_ports() {
    let shared = Shared { host_ports: vec![5432], own_ports: vec![3000], ..Shared::default() };
    let policy = Policy { shared, allow_binding: true, ..policy() };
    for (port, connects, binds) in [(50000, true, false), (5432, true, false), (3000, true, true), (22, false, false)] {
        assert_eq!(allows(&policy, "network-outbound", &format!("localhost:{port}")), connects, "{port}");
        assert_eq!(allows(&policy, "network-bind", &format!("localhost:{port}")), binds, "{port}");
    }
    assert!(!allows(&policy, "network-outbound", "example.com:443"));
    assert!(!allows(&Policy { allow_binding: false, ..policy }, "network-bind", "localhost:3000"));
}

#[test]
fn host_sockets_in_the_workspace_are_closed() {
    let mut policy = policy();
    policy.shared.socket_folders.push("/state/tmp".into());
    policy.grants.push(Grant::new("/private/tmp/db.sock", Access::Socket));
    assert!(allows(&policy, "network-bind", "/state/tmp/own.sock"));
    assert!(allows(&policy, "network-outbound", "/private/tmp/db.sock"));
    assert!(!allows(&policy, "network-outbound", "/Users/me/work/.git/fsmonitor--daemon.ipc"));
    assert!(!allows(&policy, "network-outbound", "/private/var/run/mDNSResponder"));
}

#[test]
fn trustd_and_a_browsers_services_are_closed_until_named() {
    let mut policy = policy();
    let asked = [("mach-lookup", "com.apple.trustd.agent"), ("mach-register", "org.chromium.Chromium.Rendezvous.42")];
    assert!(!asked.iter().any(|(operation, name)| allows(&policy, operation, name)));
    policy.shared.services = vec!["com.apple.trustd.agent".into(), "org.chromium.*".into()];
    assert!(asked.iter().all(|(operation, name)| allows(&policy, operation, name)));
    assert!(!allows(&policy, "mach-register", "com.apple.trustd.agent"));
    assert!(!allows(&policy, "mach-lookup", "com.apple.SecurityServer"));
    assert!(allows(&policy, "mach-lookup", "com.apple.SystemConfiguration.configd"));
}

#[test]
fn terminal_can_be_set_raw_and_no_other_can_be_opened() {
    assert!(allows(&policy(), "file-ioctl", "/dev/tty"));
    assert!(!allows(&policy(), "file-ioctl", "/dev/ttys001") && !allows(&policy(), "file-read-data", "/dev/ttys001"));
}
