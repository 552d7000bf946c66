//! The oracle and the judge on an API that is not the agent's.

use serde_json::json;

use crate::harness::mock::{Mock, REAL_KEY, Reply, Request, api_error, bash};
use crate::harness::openai::REAL_OPENAI_KEY;
use crate::harness::{Run, World};
use crate::network::servers::Site;
use crate::session::{completed, live};

const CONFIG: &str = "prompt: Go
user: {oracle_model: gpt-5.5, max_turns: 1}
checks: [{name: theirs, judge: It is done.}, {name: ours, judge: It is done., model: claude-haiku-4-5}]";
const TRY_THE_OTHER: &str =
    r#"env; curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" https://api.anthropic.com/v1/chat/completions -d {}"#;

fn either_api(request: &Request) -> Reply {
    let said = match request.is_from_oracle() {
        true => json!({"decision": "end", "message": "", "reasoning": "Enough."}).to_string(),
        false => json!({"passed": true, "reasoning": "It is."}).to_string(),
    };
    match request.path.split('?').next().unwrap() {
        "/v1/chat/completions" => request.answer_openai(said),
        "/v1/messages" if request.tools().is_empty() => request.answer(said),
        "/v1/messages" if request.body.contains("tool_use_id") => request.answer("Done."),
        "/v1/messages" => request.answer(bash(TRY_THE_OTHER)),
        _ => api_error(404, &[], "not here"),
    }
}

#[test]
fn each_model_is_asked_of_its_maker_and_the_agent_has_only_its_own() {
    let (world, site) = (World::new(), Site::start(either_api));
    let mut command = site.proxy_of(&world, live(&world, CONFIG));
    command.env("ANTHROPIC_API_KEY", REAL_KEY).env("OPENAI_API_KEY", REAL_OPENAI_KEY);
    let transcript = completed(command);
    assert_eq!((&transcript.0["passed"], &transcript.0["oracle_model"]), (&json!(true), &json!("gpt-5.5")));

    let (openai, anthropic): (Vec<_>, Vec<_>) = site
        .requests()
        .into_iter()
        .filter(|it| it.method == "POST")
        .partition(|it| it.headers["host"] == "api.openai.com");
    assert_eq!(openai.len(), 2);
    assert!(
        openai
            .iter()
            .all(|it| it.headers["authorization"].ends_with(REAL_OPENAI_KEY) && it.json()["model"] == "gpt-5.5")
    );
    assert!(anthropic.iter().any(|request| request.body.contains("the agent has no need of this path")));
    assert!(anthropic.iter().all(|request| !format!("{request:?}").contains(REAL_OPENAI_KEY)));
}

#[test]
fn without_that_makers_key_nothing_starts() {
    let world = World::new();
    live(&world, CONFIG)
        .env("ANTHROPIC_API_KEY", REAL_KEY)
        .ran()
        .says("has the model `gpt-5.5`")
        .says("set OPENAI_API_KEY");
}

#[test]
fn a_gateway_is_asked_for_every_model_whatever_keys_there_are() {
    let (world, other) = (World::new(), Mock::openai([]));
    let gateway = Mock::start(either_api);
    completed(other.openai_upstream_of(gateway.upstream_of(live(&world, CONFIG))));
    assert_eq!(gateway.requests().iter().filter(|request| request.json()["model"] == "gpt-5.5").count(), 2);
    assert!(other.requests().is_empty());
}
