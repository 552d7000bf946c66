//! Plans for a made-up host, built with no jail.

use std::fs;

use brig_sandbox::{Access, Listener};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

const REAL: &str = "made-up-real-value";

struct Host {
    folder: TempDir,
    machine: Machine,
}

impl Host {
    fn with(variables: &[(&str, &str)]) -> Host {
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().canonicalize().unwrap().join("home");
        let (cwd, agent) = (home.join("work"), home.join("claude"));
        fs::create_dir_all(&cwd).unwrap();
        fs::write(&agent, "").unwrap();
        let variables = variables.iter().copied().chain([("BRIG_CLAUDE", agent.to_str().unwrap())]);
        let env = variables.map(|(name, value)| (name.to_owned(), value.to_owned())).collect();
        Host { folder, machine: Machine { env, home, cwd } }
    }

    fn plan(&self, backend: Backend, task: Task, config: Value) -> Result<Plan> {
        let loaded = Loaded { config: serde_json::from_value(config)?, files: Vec::new(), profile: None };
        let job = Job { folder: Some(self.machine.cwd.clone()), backend, ..Job::new(task) };
        let login = agents::api::login(ApiName::Anthropic, &self.machine).map(|(facts, _)| facts);
        Plan::from_facts(&self.machine, Some(login), loaded, &job)
    }

    fn files(&self) -> Vec<PathBuf> {
        walkdir::WalkDir::new(&self.folder).sort_by_file_name().into_iter().map(|it| it.unwrap().into_path()).collect()
    }
}

fn command() -> Task {
    Task::Command(vec!["true".into()])
}

fn agent() -> Task {
    Task::Agent { prompt: Some("Hello".into()), args: Vec::new(), resumes: None }
}

/// The policy with the name of each blank in its place.
fn named_blanks(plan: &Plan) -> Policy {
    plan.fill(&plan.policy, |blank| anyhow::Ok(format!("{blank:?}"))).unwrap()
}

#[test]
fn a_plan_holds_no_credential() {
    let host =
        Host::with(&[("ANTHROPIC_API_KEY", REAL), ("SERVICE_TOKEN", REAL), ("PASSED", REAL), ("OTHER_KEY", REAL)]);
    let credentials = json!([{"env": "SERVICE_TOKEN", "hosts": ["api.example.com"]}]);
    let config = json!({"sandbox": {"pass_env": ["PASSED"], "credentials": credentials}});
    for backend in [Backend::NATIVE, Backend::Macos, Backend::Unconfined] {
        let plan = host.plan(backend, agent(), config.clone()).unwrap();
        let parts = format!("{:?}", (&plan.machine.env, &plan.policy, &plan.blanks, &plan.model, &plan.notes));
        assert!(!parts.contains(REAL), "{backend:?}: {parts}");
        let env = named_blanks(&plan).env;
        assert_eq!([&env["ANTHROPIC_API_KEY"], &env["PASSED"]], ["Placeholder", r#"Variable("PASSED")"#]);
        let service = if backend == Backend::Unconfined { "Variable" } else { "Credential" };
        assert_eq!(env["SERVICE_TOKEN"], format!(r#"{service}("SERVICE_TOKEN")"#));
    }
}

#[test]
fn planning_changes_no_file() {
    let host = Host::with(&[("ANTHROPIC_API_KEY", REAL)]);
    let before = host.files();
    let config = json!({"project": {"files": {"a.txt": "a"}, "git_init": true}, "sandbox": {"cache": "kept"}});
    let plan = host.plan(Backend::NATIVE, agent(), config).unwrap();
    assert!(plan.scaffold.iter().any(|step| step.path().ends_with("work/a.txt")));
    assert_eq!(host.files(), before);
}

#[test]
fn a_shared_loopback_leaves_the_port_and_a_token_to_the_launch() {
    let host = Host::with(&[]);
    let [private, shared] = [Backend::Linux, Backend::Macos].map(|it| host.plan(it, command(), json!({})).unwrap());
    assert_eq!(named_blanks(&private).env["HTTPS_PROXY"], "http://Address(0)");
    assert_eq!(named_blanks(&shared).env["HTTPS_PROXY"], "http://brig:Token@Address(0)");
    assert_eq!(private.services, [Service::Proxy, Service::Dns]);
    assert_eq!(shared.policy.listeners, [Listener::Tcp(network::door_address(Service::Proxy))]);
}

#[test]
fn a_mark_from_an_earlier_plan_is_plain_text() {
    let host = Host::with(&[("PASSED", REAL)]);
    let mark = host.plan(Backend::NATIVE, command(), json!({"sandbox": {"pass_env": ["PASSED"]}})).unwrap().policy.env
        ["PASSED"]
        .clone();
    let config = json!({"sandbox": {"pass_env": ["PASSED"]}, "sdk": {"env": {"COPIED": mark}}});
    assert_eq!(named_blanks(&host.plan(Backend::NATIVE, command(), config).unwrap()).env["COPIED"], mark);
}

#[test]
fn a_denial_narrows_a_grant() {
    let host = Host::with(&[]);
    let data = host.machine.home.join("data");
    fs::create_dir(&data).unwrap();
    let access = |rules: Value| {
        let plan = host.plan(Backend::NATIVE, command(), json!({"sandbox": {"filesystem": rules}})).unwrap();
        plan.policy.grants.iter().find(|grant| grant.path == data).map(|grant| grant.access.clone())
    };
    assert_eq!(access(json!({"allow_write": ["~/data"]})), Some(Access::Write));
    assert_eq!(access(json!({"allow_write": ["~/data"], "deny_write": ["~/data"]})), Some(Access::Read));
    assert_eq!(access(json!({"allow_write": ["~/data"], "deny_read": ["~/data"]})), None);
}

#[test]
fn the_models_key_cannot_be_passed_to_an_agent() {
    let host = Host::with(&[("ANTHROPIC_API_KEY", REAL)]);
    let error = host.plan(Backend::NATIVE, agent(), json!({"sandbox": {"pass_env": ["ANTHROPIC_API_KEY"]}})).err();
    assert!(error.unwrap().to_string().starts_with("ANTHROPIC_API_KEY cannot be given to the agent"));
}
