//! The model's side of a session with any agent: the judge's model, and an API that refuses.

use serde_json::json;

use super::{Agent, CODEX, OPENCODE, answer, for_each_agent};
use crate::harness::mock::{Mock, api_error, reply};
use crate::harness::{Run, World};

for_each_agent!(an_api_that_never_serves_gives_no_verdict);

fn an_api_that_never_serves_gives_no_verdict(agent: &Agent) {
    let (world, mock) = (World::new(), Mock::start(|_| api_error(503, &["retry-after: 50"], "Away.")));
    let limit = if agent.name == "opencode" { 25 } else { 8 };
    let config = world.write("~/session.yaml", format!("prompt: Go.\ntimeout: {limit}\nchecks: [{{run: 'true'}}]"));
    let transcript = agent.live(&world, &mock, &["session", &config]).ran().exits(2).says("503").transcript();
    assert!(transcript.0["passed"].is_null());
}

#[test]
fn an_account_without_quota_ends_a_session_early() {
    let body = json!({"error": {"message": "Pay.", "type": "insufficient_quota", "code": "insufficient_quota"}});
    let mock =
        Mock::start(move |_| reply(429, &["content-type: application/json", "retry-after: 1"], &body.to_string()));
    let world = World::new();
    let config = world.write("~/session.yaml", "prompt: Go.\nmodel: local");
    OPENCODE.live(&world, &mock, &["session", &config]).ran().exits(2).says("429 and insufficient_quota");
    assert!(mock.requests().len() <= 5);
}

#[test]
fn the_oracle_and_the_judge_use_the_agents_api_and_cost_the_same_in_a_replay() {
    let mock = Mock::start(|request| {
        let said = match request.body.contains("You grade one run") {
            true => json!({"passed": true, "reasoning": "It is."}),
            false => json!({"decision": "end", "message": "", "reasoning": "Enough."}),
        };
        answer(request, said.to_string().into())
    });
    let world = World::new();
    let config = "prompt: Go.\nmodel: gpt-5.5\nuser: {max_turns: 1}\nchecks: [{judge: It is done.}]";
    let config = world.write("~/session.yaml", config);
    let live = CODEX.live(&world, &mock, &["session", &config, "--record=../replies.yaml"]).ran().ok().transcript();
    assert_eq!(Vec::from_iter(mock.requests().iter().map(|it| it.json()["model"].clone())), ["gpt-5.5"; 3]);
    let replayed = CODEX.brig(&world, &["session", &config, "--script=../replies.yaml"]).ran().ok().transcript();
    for key in ["cost_usd", "oracle_usage"] {
        assert!(!live.0[key].is_null() && replayed.0[key] == live.0[key], "{}\n{}", live.0, replayed.0);
    }

    for agent in [CODEX, OPENCODE] {
        let mut command = agent.brig(&world, &["session", &config, "--dry-run"]);
        command.env("OPENAI_API_KEY", "made-up").ran().ok().prints("oracle_model: gpt-6-luna").never_shows("would not");
    }
}

#[test]
fn a_missing_key_for_a_program_has_only_its_own_remedy() {
    World::new().run(&["exec", "--api=anthropic", "--", "true"]).says("set ANTHROPIC_API_KEY").never_shows("auth");
}
