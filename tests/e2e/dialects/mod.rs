//! The Responses and Chat Completions APIs, and `brig exec --api`.

mod oracle;

use std::process::Command;

use serde_json::{Value, json};

use crate::harness::mock::{Mock, REAL_KEY, reply};
use crate::harness::openai::REAL_OPENAI_KEY;
use crate::harness::{Run, World};

const PATHS: [&str; 2] = ["/responses", "/chat/completions"];

/// `api PATH BODY [CURL ARGS]` calls the broker as OpenAI's libraries would, and prints the reply and its status.
const PRELUDE: &str = r#"api() { p=$1; b=$2; shift 2
curl -sS -w ' =%{http_code}\n' -H "authorization: Bearer $OPENAI_API_KEY" "$OPENAI_BASE_URL$p" -d "$b" "$@"; }
"#;

fn program(world: &World, flags: &[&str], script: &str) -> Command {
    world.jail(&[&["--api", "openai"], flags].concat(), &format!("{PRELUDE}{script}"))
}

fn logged(world: &World, key: &str) -> Vec<Value> {
    crate::network::audit(world).iter().filter_map(|line| line.get(key).cloned()).collect()
}

fn costs(world: &World) -> Vec<f64> {
    logged(world, "cost_usd").iter().filter_map(Value::as_f64).map(|usd| (usd * 1e6).round() / 1e6).collect()
}

#[test]
fn a_program_gets_either_api_with_a_placeholder_and_a_budget() {
    for (path, stream) in PATHS.into_iter().flat_map(|path| [(path, true), (path, false)]) {
        let (world, mock) = (World::new(), Mock::openai([]));
        let body = json!({"model": "gpt-5.5", "stream": stream});
        let script = format!("env; cat /proc/*/environ; for n in 1 2 3 4; do api {path} '{body}'; done");
        let mut command = mock.openai_upstream_of(program(&world, &["--max-budget-usd", "0.015"], &script));
        command.ran().prints("Done.").prints("=403").says("the budget is spent").never_shows(REAL_OPENAI_KEY);
        assert_eq!(costs(&world), [0.0092; 2], "{path} {stream}");
        for request in mock.requests() {
            assert_eq!(request.path, format!("/v1{path}"));
            assert_eq!(request.headers["authorization"], format!("Bearer {REAL_OPENAI_KEY}"));
        }
    }
}

#[test]
fn a_program_gets_anthropics_api_and_never_the_subscription() {
    let (world, mock) = (World::new(), Mock::model([]));
    let script = r#"env; curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" $ANTHROPIC_BASE_URL/v1/messages -d '{"model":"claude-haiku-4-5"}'"#;
    mock.upstream_of(world.jail(&["--api", "anthropic"], script)).ran().ok().prints("Done.").never_shows(REAL_KEY);
    assert_eq!((costs(&world), mock.requests()[0].headers["x-api-key"].as_str()), (vec![0.002], REAL_KEY));

    let mut command = world.jail(&["--api", "anthropic"], "echo ran");
    command.env("CLAUDE_CODE_OAUTH_TOKEN", "sk-ant-oat01-made-up").ran().says("ANTHROPIC_API_KEY").never_shows("ran\n");
}

#[test]
fn bad_input_names_the_remedy() {
    let world = World::new();
    world.inside(&["--api", "openai"], "true").says("set OPENAI_API_KEY");
    world.inside(&["--api", "gemini"], "true").says("anthropic, openai");
    world.inside(&["--script", "s.yaml"], "true").says("add --api");
    program(&world, &[], "true").env("OPENAI_BASE_URL", "localhost:8080").ran().says("OPENAI_BASE_URL is not an http");
    let mut passed = program(&world, &["--env", "OPENAI_API_KEY=mine"], "true");
    passed.env("OPENAI_API_KEY", REAL_OPENAI_KEY).ran().says("cannot be given to the command");
    let profile = world.write("~/own.yaml", "prices: {local: {input: -1, output: 0}}");
    world.inside(&["--profile", &profile], "true").says("a price of `local` is below 0");
}

#[test]
fn the_api_is_no_way_out() {
    let (world, mock) = (World::new(), Mock::openai([]));
    let refused = [
        ("/files", "{}"),
        ("/responses/../files", "{}"),
        ("/responses", r#"{"tools":[{"type":"mcp","server_url":"https://example.com"}]}"#),
        ("/responses", r#"{"input":[{"type":"additional_tools","tools":[{"type":"web_search"}]}]}"#),
        ("/chat/completions", r#"{"messages":[{"content":[{"image_url":{"url":"https://example.com"}}]}]}"#),
        ("/chat/completions", r#"{"api_base":"https://example.com"}"#),
    ];
    let mut script: String = refused.iter().map(|(path, body)| format!("api {path} '{body}' --path-as-is\n")).collect();
    script += "OPENAI_API_KEY=sk-another; api /responses {}";
    let ran = mock.openai_upstream_of(program(&world, &[], &script)).ran();
    assert_eq!((ran.stdout.matches("=403").count(), mock.requests().len()), (refused.len() + 1, 0), "{}", ran.stdout);

    let outside = mock.openai_upstream_of(world.command("sh")).args(["-c", &format!("{PRELUDE}{script}")]).ran();
    assert_eq!(outside.stdout.matches("=200").count(), refused.len() + 1);
}

#[test]
fn only_the_logins_own_organisation_is_named() {
    let (world, mock) = (World::new(), Mock::openai([]));
    let script = "api /responses {} -H 'openai-organization: theirs' -H 'x-forwarded-host: example.com'";
    mock.openai_upstream_of(program(&world, &[], script)).env("OPENAI_PROJECT_ID", "mine").ran().prints("=200");
    let headers = &mock.requests()[0].headers;
    assert_eq!(headers["openai-project"], "mine");
    assert!(!headers.contains_key("openai-organization") && !headers.contains_key("x-forwarded-host"));
}

#[test]
fn a_chat_stream_has_its_usage_only_if_the_program_asked() {
    for asked in [true, false] {
        let (world, mock) = (World::new(), Mock::openai([]));
        let body = json!({"model": "gpt-5.5", "stream": true, "stream_options": {"include_usage": asked}});
        let ran = mock.openai_upstream_of(program(&world, &[], &format!("api /chat/completions '{body}'"))).ran();
        assert_eq!((ran.stdout.contains("prompt_tokens"), costs(&world)), (asked, vec![0.0092]));
        ran.prints("data: [DONE]");
    }
}

#[test]
fn a_request_that_is_hung_up_on_costs_what_it_could_have() {
    for (stream, least, most) in [(false, 0.3, 0.31), (true, 0.008, 0.3)] {
        let world = World::new();
        let mock = Mock::start(|_| {
            std::thread::sleep(std::time::Duration::from_secs(30));
            reply(500, &[], "")
        });
        let body = json!({"model": "gpt-5.5", "stream": stream, "max_output_tokens": 10_000});
        mock.openai_upstream_of(program(&world, &[], &format!("api /responses '{body}' -m 2; sleep 0.5"))).ran();
        assert!(matches!(costs(&world)[..], [cost] if (least..most).contains(&cost)), "{:?}", costs(&world));
    }
}

#[test]
fn a_profile_gives_the_price_of_a_local_model_which_needs_no_key() {
    let (world, mock) = (World::new(), Mock::openai([]));
    let profile = world.write("~/own.yaml", "prices: {local: {input: 1, output: 2, cache_read: 0}}");
    let script = r#"for model in local other; do api /chat/completions "{\"model\":\"$model\"}"; done"#;
    program(&world, &["--profile", &profile], script).env("OPENAI_BASE_URL", mock.url() + "/v1/").ran().ok();
    assert_eq!(costs(&world), [0.001, 0.066]);
}

#[test]
fn what_is_recorded_in_one_api_plays_in_each() {
    for (path, stream) in PATHS.into_iter().flat_map(|path| [(path, true), (path, false)]) {
        let (world, mock) =
            (World::new(), Mock::openai([json!({"tool": "look", "input": {"at": "a \"b\""}}), json!("All is well.")]));
        let file = world.path("~/script.yaml").display().to_string();
        let twice =
            |path: &str| format!(r#"for n in 1 2; do api {path} '{{"model":"gpt-5.5","stream":{stream}}}'; done"#);
        mock.openai_upstream_of(program(&world, &["--record", &file], &twice(path))).ran().ok();
        assert_eq!(logged(&world, "tool"), ["look"]);
        for path in PATHS {
            let played = program(&world, &["--script", &file], &twice(path)).ran().ok();
            played.prints(r#""name":"look""#).prints(r#"{\"at\":\"a \\\"b\\\"\"}"#).prints("All is well.");
        }
    }
}

#[test]
fn a_free_form_call_in_a_namespace_is_recorded_and_played() {
    let item =
        json!({"type": "custom_tool_call", "call_id": "c", "namespace": "tools", "name": "exec", "input": "1 + 1"});
    let (world, mock) = (World::new(), Mock::openai([json!({"item": item})]));
    let file = world.path("~/script.yaml").display().to_string();
    mock.openai_upstream_of(program(&world, &["--record", &file], "api /responses {}")).ran().ok();
    let played = program(&world, &["--script", &file], "api /responses {}").ran().ok().stdout;
    let played: Value = serde_json::from_str(played.trim_end().trim_end_matches("=200")).unwrap();
    assert!(["type", "namespace", "name", "input"].iter().all(|key| played["output"][0][key] == item[key]), "{played}");
}
