//! Claude Code on each cloud, against mocks. Every test has its own `aws`, `gcloud` or `az` first on PATH, or needs none.

mod bedrock;
mod bedrock_mock;
mod foundry;
mod vertex;

use std::collections::HashMap;
use std::process::Command;

use serde_json::json;

use super::{agent, logged_costs, scripted_agent};
use crate::harness::mock::{Mock, Reply, Request, bash, reply};
use crate::harness::{Run, World};
use crate::session::live;

/// `post PATH BODY [CURL ARGS]` calls the broker as Claude Code would on any cloud, and prints the reply and its status.
const PRELUDE: &str = r#"#!/bin/sh
base=${ANTHROPIC_BEDROCK_BASE_URL:-$ANTHROPIC_BEDROCK_MANTLE_BASE_URL}$ANTHROPIC_VERTEX_BASE_URL$ANTHROPIC_FOUNDRY_BASE_URL
key=$AWS_BEARER_TOKEN_BEDROCK$ANTHROPIC_AUTH_TOKEN$ANTHROPIC_FOUNDRY_API_KEY
post() { p=$1 b=$2; shift 2; curl -sS --path-as-is -w ' =%{http_code}\n' -H "authorization: Bearer $key" "$base$p" -d "$b" "$@" | tr -cd '\n -~'; }
"#;
const LOOK_AROUND: &str = "echo looked; env; cat /proc/*/environ ~/.claude/settings.json | tr '\\0' ' '";

type Variables = Vec<(&'static str, String)>;

/// The agent runs one command and is done, the oracle ends the session, and the judge is content.
fn model(request: &Request) -> Reply {
    match &request.body {
        _ if request.is_from_oracle() => request.answer(r#"{"decision": "end", "reasoning": "It is done."}"#),
        body if body.contains("You grade") => request.answer(r#"{"reasoning": "r", "passed": true}"#),
        body if body.contains("tool_use_id") || request.tools().is_empty() => request.answer("Done."),
        _ => request.answer(bash(LOOK_AROUND)),
    }
}

fn token_reply(token: &str, life: u32) -> Reply {
    reply(200, &[], &json!({"access_token": token, "expires_in": life}).to_string())
}

fn form(request: &Request) -> HashMap<String, String> {
    reqwest::Url::parse(&format!("http://form.test/?{}", request.body)).unwrap().query_pairs().into_owned().collect()
}

/// A cloud's program, which notes its arguments in `~/calls`.
fn install(world: &World, name: &str, script: &str) -> (&'static str, String) {
    world.write_program(&format!("~/tools/{name}"), &format!("#!/bin/sh\necho \"$*\" >> ~/calls\n{script}"));
    ("PATH", format!("{}/tools:/usr/bin:/bin", world.home.display()))
}

/// A shell script in Claude Code's place.
fn probing(world: &World, variables: &Variables, profile: &str, script: &str) -> Command {
    let mut command = agent(world, profile);
    command
        .envs(variables.clone())
        .env("BRIG_CLAUDE", world.write_program("~/bin/claude", &format!("{PRELUDE}{script}")));
    command
}

/// The real Claude Code, its oracle and a judge complete a session, which can be replayed. Returns their requests.
#[track_caller]
fn completes(world: &World, mock: &Mock, variables: &Variables) -> Vec<Request> {
    let config = "prompt: Go on.\nuser: {max_turns: 1}\nchecks: [{judge: It is good.}]\nfrom_user: [settings]";
    let (leftover, recording) = (Mock::model([]), world.path("~/suite/recording.yaml"));
    let mut session = leftover.upstream_of(live(world, config));
    let ran = session.envs(variables.clone()).arg("--record").arg(&recording).ran().ok();
    let transcript = ran.never_shows("SECRET").never_shows("blocked").transcript();
    assert_eq!((transcript.texts("assistant"), &transcript.0["oracle_usage"]["calls"]), (vec!["Done."], &json!(2)));
    assert!(leftover.requests().is_empty());

    let asked = Vec::from_iter(mock.requests().into_iter().filter(|it| it.json()["max_tokens"].as_u64() > Some(1)));
    assert_eq!(asked.len(), 4);
    assert!(asked[1].body.contains("looked\\n") && asked[1].body.contains("brig-placeholder"));
    assert!(asked.iter().all(|request| !request.body.contains("SECRET")));
    assert!(logged_costs(world).ends_with(&[0.002; 4]), "{:?}", logged_costs(world));
    assert_eq!(world.outside("grep -rl SECRET ~/.local ~/suite ~/work").stdout, "");

    let replayed = live(world, config).envs(variables.clone()).arg("--script").arg(&recording).ran().ok();
    assert_eq!(replayed.transcript().entries("tool").len(), 1);
    asked
}

/// Each line of `probes` is refused and never arrives, though `plain` does.
#[track_caller]
fn refuses(mock: &Mock, variables: &Variables, probes: &str, plain: &str) {
    let ran = probing(&World::new(), variables, "", &format!("{probes}\n{plain}")).ran().ok();
    let statuses = Vec::from_iter(ran.stdout.lines().filter_map(|line| line.rsplit_once(" =")?.1.parse::<u16>().ok()));
    assert_eq!(statuses, [vec![402; probes.lines().count()], vec![200]].concat(), "{ran:#?}");
    assert_eq!(mock.requests().len(), 1);
}

#[test]
fn a_cloud_never_falls_back_to_a_leftover_key() {
    let (world, mock) = (World::new(), Mock::model([]));
    let fails = |profile: &str, variables: &[(&str, &str)], message: &str| {
        // Nothing is on this PATH, so no cloud's program is found.
        let mut agent = scripted_agent(&world, &mock, profile, "ask");
        agent.env("PATH", world.path("~/nothing")).envs(variables.iter().copied()).ran().exits(125).says(message);
    };
    let [bedrock, mantle, vertex, foundry] =
        ["CLAUDE_CODE_USE_BEDROCK", "CLAUDE_CODE_USE_MANTLE", "CLAUDE_CODE_USE_VERTEX", "CLAUDE_CODE_USE_FOUNDRY"]
            .map(|name| (name, "1"));
    let project = ("ANTHROPIC_VERTEX_PROJECT_ID", "shop");
    fails("", &[bedrock], "`aws sso login`");
    fails("", &[mantle, ("AWS_PROFILE", "absent")], "no such profile");
    fails("", &[bedrock, ("AWS_REGION", "other.test/")], "set AWS_REGION");
    fails("", &[bedrock, ("ANTHROPIC_BEDROCK_BASE_URL", "nonsense")], "ANTHROPIC_BEDROCK_BASE_URL is not");
    fails("auth: subscription", &[bedrock], "CLAUDE_CODE_USE_BEDROCK chooses a cloud");
    fails("", &[vertex], "set ANTHROPIC_VERTEX_PROJECT_ID");
    fails("", &[vertex, project], "`gcloud auth application-default login`");
    fails("", &[vertex, project, ("GOOGLE_APPLICATION_CREDENTIALS", "/absent")], "does not exist");
    fails("", &[foundry], "set ANTHROPIC_FOUNDRY_RESOURCE");
    fails("", &[foundry, ("ANTHROPIC_FOUNDRY_RESOURCE", "shop")], "`az login`");
    for name in ["CLAUDE_CODE_USE_ANTHROPIC_AWS", "CLAUDE_CODE_USE_ANTHROPIC_GOOGLE_CLOUD"] {
        fails("", &[(name, "1"), bedrock], &format!("{name} is set, and brig can broker only"));
    }
    world.write("~/.claude/settings.json", r#"{"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}"#);
    fails("", &[], "settings.json is not valid JSON");
    world.write("~/.claude/settings.json", r#"{"env": {"CLAUDE_CODE_USE_ANTHROPIC_AWS": true}}"#);
    fails("", &[], "settings.json, and brig can broker only");
    assert!(mock.requests().is_empty());
    scripted_agent(&world, &mock, "", "ask").env("CLAUDE_CODE_USE_ANTHROPIC_AWS", "0").ran().prints("=200");
}

#[test]
fn each_cloud_has_its_own_host() {
    let world = World::new();
    let path = ["aws", "az", "gcloud"].map(|name| install(&world, name, ""))[0].clone();
    for (cloud, host) in [
        ("BEDROCK", "bedrock-runtime.eu-west-1.amazonaws.com"),
        ("MANTLE", "bedrock-mantle.eu-west-1.api.aws"),
        ("VERTEX", "us-east5-aiplatform.googleapis.com"),
        ("FOUNDRY", "shop.services.ai.azure.com"),
    ] {
        let mut plan = world.brig(&["default", ".", "--print"]);
        plan.env(format!("CLAUDE_CODE_USE_{cloud}"), "1").envs([path.clone()]).env("AWS_DEFAULT_REGION", "eu-west-1");
        plan.envs(["ANTHROPIC_VERTEX_PROJECT_ID", "ANTHROPIC_FOUNDRY_RESOURCE"].map(|name| (name, "shop")));
        plan.ran().ok().prints(&format!("https://{host}:443"));
    }
    assert!(!world.exists("~/calls"));
}
