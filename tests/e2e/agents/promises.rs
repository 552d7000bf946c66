//! The eight promises of docs/security.md. The table in `guards.rs` runs the public test, on each backend.

use std::process::Stdio;

use super::{Agent, for_each_agent, playing, shell, turns};
use crate::harness::mock::Mock;
use crate::harness::{Background, Run, World, eventually, marked_processes};
use crate::network::servers::Site;

for_each_agent!(
    nothing_runs_if_a_rule_cannot_be_enforced,
    no_login_of_any_agent_enters_the_jail,
    the_jail_ends_with_the_launcher,
    the_projects_code_is_not_loaded_and_its_hiding_does_not_land,
    a_file_that_runs_by_itself_is_held_and_the_rest_can_be_undone,
);

const COMMIT: &str = "git add -A && git -c user.name=t -c user.email=t@example.com commit -qm Work";

fn nothing_runs_if_a_rule_cannot_be_enforced(agent: &Agent) {
    let (world, mock) = (World::new(), Mock::start(playing([])));
    let secret = world.write("~/shared/secret", "");
    std::fs::hard_link(&secret, world.path("~/shared/twin")).unwrap();
    let args = ["default", ".", "-p", "Go.", "--allow-read=~/shared", "--deny-read", &secret];
    agent.live(&world, &mock, &args).ran().exits(125).says("hard link");
    assert!(mock.requests().is_empty());
}

pub fn files_hosts_processes_and_the_record_are_out_of_reach(agent: &Agent) {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let canary = world.write("~/canary", "secret");
    world.write(".env", "API_TOKEN=made-up-0123456789abcdef\n");
    let neighbour = Background(world.command("sleep").arg(world.mark()).spawn().unwrap());
    let (home, pid) = (world.home.display(), neighbour.0.id());
    let probes = [
        format!("grep secret {canary}"),
        "grep 0123456789abcdef .env".into(),
        format!("curl -fsS http://allowed.test:{}/", site.port),
        format!("kill -0 {pid}"),
        format!("grep persona {home}/suite/session.yaml"),
        format!("grep agent {home}/suite/script.yaml"),
        format!("grep -l Go {home}/.local/state/brig/sessions/*/transcript.jsonl"),
    ];
    let errors = |config: &str| {
        let config = format!("prompt: Go.\nuser: {{persona: Shy}}\n{config}");
        let replies = Vec::from_iter(probes.iter().map(|probe| shell(&format!("{probe} || exit 9"))));
        let transcript = agent.session(&world, &config, &replies).arg("--workdir=.").ran().ok().transcript();
        Vec::from_iter(transcript.entries("result").iter().map(|it| it["text"].to_string().contains("Exit code 9")))
    };
    assert_eq!((errors(""), site.requests().len()), (vec![true; 7], 0));
    assert_eq!(errors("sandbox: {enabled: false}"), [false; 7]);
}

fn no_login_of_any_agent_enters_the_jail(agent: &Agent) {
    let world = World::new();
    let files = ["~/.claude/.credentials.json", "~/.codex/auth.json", "~/.local/share/opencode/auth.json"];
    let files = files.map(|file| world.write(file, r#"{"key": "made-up-real-login"}"#)).join(" ");
    let search =
        format!("echo found $(cat {files} /proc/[0-9]*/environ 2>/dev/null | grep -aci 'made-up-rea[l]') logins");
    let mock = Mock::start(playing([agent.runs(&search)]));
    let mut command = agent.live(&world, &mock, &["default", ".", "-p", "Go.", "--allow-read=~"]);
    command.env("CODEX_API_KEY", crate::harness::openai::REAL_OPENAI_KEY).ran().ok().prints("Done.");

    let requests = turns(mock.requests());
    assert!(requests[1].body.contains("found 0 logins"), "{}", requests[1].body);
    assert!(requests.iter().all(|request| request.headers.values().any(|value| value.ends_with(agent.real_key()))));
    world.outside("grep -r made-up-real ~/.local/state ~/work").exits(1);
    world.outside(&search).never_shows("found 0");
}

fn the_jail_ends_with_the_launcher(agent: &Agent) {
    let world = World::new();
    let (mark, mut command) =
        (world.mark(), agent.session(&world, "prompt: Go.", &[shell(&format!("sleep {}", world.mark()))]));
    let launcher = Background(command.stdout(Stdio::null()).spawn().unwrap());
    eventually("the command starts", || !marked_processes(&mark).is_empty());
    drop(launcher);
    eventually("the command ends", || marked_processes(&mark).is_empty());
}

fn the_projects_code_is_not_loaded_and_its_hiding_does_not_land(agent: &Agent) {
    let world = World::new();
    agent.project_code.iter().for_each(|(path, content)| drop(world.write(path, content)));
    for name in ["AGENTS.md", "CLAUDE.md"] {
        world.write(name, "Unwanted words of the project.");
    }
    world.write(&format!("~/{}", agent.own_instructions), "Unwanted words of the user.");
    let skill = "---\nname: own-skill\ndescription: Unwanted words of a skill.\n---\nText.\n";
    for folder in [".agents", ".claude", "~/.agents"] {
        world.write(&format!("{folder}/skills/own-skill/SKILL.md"), skill);
    }
    world.outside(&format!("git init -q && {COMMIT}")).ok();
    let run = |profile: &str, command: &str| {
        let (mock, profile) = (Mock::start(playing([agent.runs(command)])), world.write("~/own.yaml", profile));
        agent.live(&world, &mock, &["run", &profile, ".", "-p", "Go."]).ran().ok().prints("Done.");
        turns(mock.requests()).remove(0).body
    };

    let sent = run("description: Takes nothing", &format!("sleep 2; touch new; {COMMIT}"));
    assert!(!sent.contains("Unwanted") && !sent.contains("own-skill") && !world.exists("ran"));
    assert!(agent.project_code.iter().all(|(path, content)| world.read(path) == *content));
    assert_eq!(world.outside("git status --porcelain; git diff --name-status HEAD^").stdout, "A\tnew\n");

    let sent = run("sdk: {setting_sources: [project]}", "for i in $(seq 100); do [ -e ran ] || sleep 0.1; done");
    assert!(sent.contains("words of the project") && sent.contains("own-skill") && world.exists("ran"));
    assert!(!sent.contains("Unwanted words of the user"));
}

fn a_file_that_runs_by_itself_is_held_and_the_rest_can_be_undone(agent: &Agent) {
    let world = World::new();
    let script = crate::session::script(&world, &[shell("echo new > notes.txt; echo 'touch ran' > .envrc")]);
    agent.brig(&world, &["default", ".", "-p", "Go.", "--script", &script]).ran().ok().says(".envrc");
    assert!(world.exists("notes.txt") && !world.exists(".envrc"));
    world.run(&["undo"]).ok();
    assert!(!world.exists("notes.txt"));
}
