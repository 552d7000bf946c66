//! The budget, and the prices behind it.

use serde_json::{Value, json};

use super::{agent, logged_costs, scripted_agent};
use crate::harness::mock::Mock;
use crate::harness::{Run, World};

#[test]
fn the_budget_binds_a_curl_in_the_jail() {
    for stream in [true, false] {
        let (world, mock) = (World::new(), Mock::model([]));
        let script = format!(
            r#"for n in 1 2 3 4 5; do api /v1/messages -d '{{"model":"claude-haiku-4-5","stream":{stream}}}'; done"#
        );
        scripted_agent(&world, &mock, "max_budget_usd: 0.005", &script)
            .ran()
            .prints("=403")
            .says("the budget is spent");
        assert_eq!((mock.requests().len(), logged_costs(&world)), (3, vec![0.002; 3]));
    }
}

#[test]
fn a_flood_passes_the_budget_only_by_the_requests_under_way() {
    let (world, mock) = (World::new(), Mock::model([]));
    let script = "api '/v1/messages?[1-200]' -d {} --parallel --parallel-immediate --parallel-max 100";
    let ran = scripted_agent(&world, &mock, "max_budget_usd: 0.001", script).ran();
    let served = mock.requests().len();
    assert!((1..=16).contains(&served) && ran.stdout.matches("=403").count() == 200 - served, "{served}");
    assert_eq!(logged_costs(&world), vec![0.03; served], "a request with no model is priced as the dearest");
}

#[test]
fn the_broker_charges_what_claude_code_reckons() {
    let cached = r#""cache_read_input_tokens":20000,"cache_creation_input_tokens":3000,"cache_creation":{"ephemeral_1h_input_tokens":1000}"#;
    let cases = [
        ("opus", r#""input_tokens":700,"speed":"fast""#),
        ("sonnet", r#""input_tokens":700,"inference_geo":"us""#),
        ("haiku", r#""input_tokens":77000"#),
        ("haiku", r#""input_tokens":77001"#),
        ("fable", r#""input_tokens":700,"server_tool_use":{"web_search_requests":2}"#),
        ("claude-haiku-4-5", r#""input_tokens":700"#),
    ];
    for (model, usage) in cases {
        let mock = Mock::start(move |request| {
            let reply = String::from_utf8(request.answer("Done.")).unwrap();
            let body =
                reply.split_once("\r\n\r\n").unwrap().1.replace(r#""input_tokens":1000"#, &format!("{usage},{cached}"));
            crate::harness::mock::reply(200, &["content-type: text/event-stream"], &body)
        });
        let world = World::new();
        let mut agent = mock.upstream_of(agent(&world, &format!("model: {model}")));
        let result: Value =
            serde_json::from_str(&agent.args(["--", "--output-format=json"]).ran().ok().stdout).unwrap();
        let (reckoned, charged) =
            (result["total_cost_usd"].as_f64().unwrap(), logged_costs(&world).iter().sum::<f64>());
        assert!(charged > 0.0 && (reckoned - charged).abs() < 1e-9, "{model} {usage}: {reckoned} and {charged}");
    }
}

#[test]
fn hanging_up_on_a_reply_that_is_not_streamed_costs_all_that_it_could_have() {
    for stream in ["", r#""stream":true,"stream":false,"#] {
        let mock = Mock::start(|request| {
            std::thread::sleep(std::time::Duration::from_secs(5));
            request.answer("Late.")
        });
        let world = World::new();
        let body = format!(r#"{{{stream}"model":"claude-haiku-4-5","max_tokens":30000}}"#);
        let script = format!("api /v1/messages -m 1 -d '{body}'; sleep 1; ask");
        scripted_agent(&world, &mock, "max_budget_usd: 0.1", &script).ran().says("the budget is spent");
        assert!(matches!(logged_costs(&world)[..], [cost] if (0.15..0.151).contains(&cost)));
    }
}

#[test]
fn work_by_another_model_within_a_reply_is_charged_at_that_models_price() {
    let usage = r#"{"iterations":[{"output_tokens":1000},{"model":"claude-fable-5","output_tokens":1000}]}"#;
    let body = format!(r#"{{"model":"claude-haiku-4-5","usage":{usage}}}"#);
    let (world, mock) = (World::new(), Mock::start(move |_| crate::harness::mock::reply(200, &[], &body)));
    scripted_agent(&world, &mock, "", "api /v1/messages -d {}").ran().ok();
    assert!(matches!(logged_costs(&world)[..], [cost] if (cost - 0.055).abs() < 1e-9));
}

#[test]
fn a_reply_that_counts_nothing_is_charged_by_estimate() {
    let words = "word ".repeat(600);
    let zeros = json!({"input_tokens": 0, "output_tokens": 0, "prompt_tokens": 0, "completion_tokens": 0});
    let streamed = |usage: Value| {
        let start = json!({"type": "message_start", "message": {"usage": usage}});
        let block = json!({"type": "content_block_start", "content_block": {"type": "text", "text": words}});
        format!("data: {start}\n\ndata: {block}\n\ndata: {}\n\n", json!({"type": "message_stop"}))
    };
    let chat = json!({"choices": [{"message": {"content": words}, "finish_reason": "stop"}], "usage": zeros});
    let output = json!([{"type": "message", "content": [{"text": words}]}]);
    for (path, body) in [
        ("/v1/messages", streamed(Value::Null)),
        ("/v1/messages", streamed(json!({"output_tokens": 1}))),
        ("/v1/messages", json!({"content": [{"type": "text", "text": words}], "usage": {}}).to_string()),
        ("/chat/completions", chat.to_string()),
        ("/responses", json!({"output": output, "usage": zeros}).to_string()),
    ] {
        let kind =
            if body.starts_with("data") { "content-type: text/event-stream" } else { "content-type: application/json" };
        let (world, mock) = (World::new(), Mock::start(move |_| crate::harness::mock::reply(200, &[kind], &body)));
        let (api, name) = if path == "/v1/messages" { ("anthropic", "ANTHROPIC") } else { ("openai", "OPENAI") };
        let ask = format!(r#"curl -s -H "authorization: Bearer ${name}_API_KEY" ${name}_BASE_URL{path} -d {{}}"#);
        let command =
            world.brig(&["exec", "--api", api, "--max-budget-usd=0.01", "--", "sh", "-c", &format!("{ask}; {ask}")]);
        mock.openai_upstream_of(mock.upstream_of(command)).ran().says("the budget is spent");
        assert_eq!(mock.requests().len(), 1, "{path}");
    }
}
