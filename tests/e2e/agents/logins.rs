//! The logins of Codex and OpenCode, against mocks that answer under the real hosts' names.

use base64::Engine;
use serde_json::json;

use super::{Agent, CODEX, OPENCODE, playing, turns};
use crate::harness::mock::{Mock, Request};
use crate::harness::{Run, World};
use crate::network::servers::Site;

const HEADLESS: [&str; 4] = ["default", ".", "-p", "Go."];

fn chatgpt_login(token: &str) -> String {
    let tokens = json!({"access_token": token, "refresh_token": "made-up-SECRET-refresh", "account_id": "account-1"});
    json!({"auth_mode": "chatgpt", "tokens": tokens}).to_string()
}

fn place(request: &Request) -> String {
    format!("{}{}", request.headers["host"], request.path)
}

#[test]
fn a_chatgpt_login_stays_outside_and_is_read_again_when_it_rotates() {
    let world = World::new();
    let file = world.write("~/.codex/auth.json", chatgpt_login("made-up-SECRET-first"));
    let model = playing([CODEX.runs("env; cat $CODEX_HOME/*.json $CODEX_HOME/*.toml")]);
    let site = Site::start(move |request| {
        std::fs::write(&file, chatgpt_login("made-up-SECRET-second")).unwrap();
        model(request)
    });
    site.proxy_of(&world, CODEX.brig(&world, &HEADLESS))
        .ran()
        .ok()
        .prints("Done.")
        .says("model_provider")
        .never_shows("SECRET");
    let seen =
        |it: &Request| format!("{} {} {}", place(it), it.headers["chatgpt-account-id"], it.headers["authorization"]);
    let expected = |token| format!("chatgpt.com/backend-api/codex/responses account-1 Bearer made-up-SECRET-{token}");
    assert_eq!(Vec::from_iter(turns(site.requests()).iter().map(seen)), ["first", "second"].map(expected));
    world.outside("grep -r SECRET ~/.local ~/work").exits(1);
}

#[test]
fn a_chatgpt_login_goes_to_no_other_server_and_says_when_it_has_expired() {
    let world = World::new();
    let claims = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(r#"{"exp": 1}"#);
    world.write("~/.codex/auth.json", chatgpt_login(&format!("head.{claims}.SECRET")));
    CODEX.brig(&world, &HEADLESS).ran().exits(125).says("has expired").says("codex login");

    let mock = Mock::start(playing([]));
    CODEX.brig(&world, &HEADLESS).env("OPENAI_BASE_URL", mock.url() + "/v1").ran().ok().prints("Done.");
    assert!(!format!("{:?}", mock.requests()).contains("SECRET"));
}

#[test]
fn a_stored_key_goes_to_its_makers_api() {
    let of_opencode = json!({"anthropic": {"type": "api", "key": "made-up-key"}});
    let of_codex = json!({"auth_mode": "apikey", "OPENAI_API_KEY": "made-up-key"});
    let cases = [
        (OPENCODE, "~/.local/share/opencode/auth.json", of_opencode, "api.anthropic.com/v1/messages"),
        (CODEX, "~/.codex/auth.json", of_codex, "api.openai.com/v1/responses"),
    ];
    for (agent, file, login, expected) in cases {
        let (world, site) = (World::new(), Site::start(playing([agent.runs("touch made")])));
        world.write(file, login.to_string());
        site.proxy_of(&world, agent.brig(&world, &HEADLESS)).ran().ok().prints("Done.").never_shows("blocked");
        let last = turns(site.requests()).pop().unwrap();
        assert!(
            place(&last) == expected && format!("{:?}", last.headers).contains("made-up-key"),
            "{:?}",
            last.headers
        );
        assert!(world.exists("made"));
        agent.brig(&world, &["resume", "--print"]).ran().ok().prints("API key");
    }
}

#[test]
fn opencode_asks_a_local_model_through_chat_completions() {
    let (world, mock) = (World::new(), Mock::start(playing([OPENCODE.runs("touch made")])));
    let config = world
        .write("~/session.yaml", "prompt: Go.\nmodel: own/small-7b\nprices: {own/small-7b: {input: 1, output: 1}}");
    let mut command = OPENCODE.brig(&world, &["session", &config]);
    let transcript = command.env("OPENAI_BASE_URL", mock.url() + "/v1").ran().ok().transcript();
    let footer = ["model", "files_changed", "cost_usd"].map(|key| &transcript.0[key]);
    assert_eq!(json!(footer), json!(["own/small-7b", ["made"], 0.0024]));
    assert!(mock.requests().iter().all(|it| it.path == "/v1/chat/completions" && it.json()["model"] == "own/small-7b"));
}

#[test]
fn a_missing_agent_or_login_says_what_to_do() {
    let world = World::new();
    let lacks = |agent: &Agent, variable: &str| agent.brig(&world, &HEADLESS).env_remove(variable).ran().exits(125);
    lacks(&CODEX, "BRIG_CODEX").says("npm install -g @openai/codex");
    lacks(&OPENCODE, "BRIG_OPENCODE").says("npm install -g opencode-ai");
    lacks(&CODEX, "OPENAI_API_KEY").says("codex login");
    lacks(&OPENCODE, "OPENAI_API_KEY").says("OPENAI_API_KEY or ANTHROPIC_API_KEY");
}

#[test]
fn the_doctor_tries_each_agent_that_is_installed() {
    let world = World::new();
    let ran = world.brig(&["doctor"]).envs(super::installed()).env("OPENAI_API_KEY", "made-up").ran();
    assert_eq!(ran.stdout.matches(" starts in a jail").count(), 3, "{}", ran.stdout);
    ran.prints("found: API key, for Codex").prints("found: API key, for OpenCode");
}
