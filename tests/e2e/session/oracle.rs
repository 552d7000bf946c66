//! The synthetic user, against a mock of the API.

use std::sync::Mutex;
use std::time::Instant;

use serde_json::{Value, json};

use super::{ask, completed, live, question, scripted};
use crate::harness::mock::{Mock, REAL_KEY, Reply, Request, api_error, bash, reply};
use crate::harness::{Run, World};

const RED: &str = r#"{"answers": ["Red"], "reasoning": "I like it."}"#;

/// The agent gives `blocks`; the oracle's requests go to `oracle` with their number.
fn model(blocks: Vec<Value>, oracle: impl Fn(&Request, usize) -> Reply + Send + Sync + 'static) -> Mock {
    let state = Mutex::new((blocks.into_iter(), 0..));
    Mock::start(move |request| {
        let (blocks, numbers) = &mut *state.lock().unwrap();
        if request.is_from_oracle() {
            oracle(request, numbers.next().unwrap())
        } else {
            request.answer(blocks.next().unwrap_or("Done.".into()))
        }
    })
}

fn oracle_requests(mock: &Mock) -> Vec<Request> {
    mock.requests().into_iter().filter(Request::is_from_oracle).collect()
}

fn one_question() -> Vec<Value> {
    vec![ask(&[question("Which colour?", false)])]
}

#[test]
fn it_is_asked_in_persona_for_structured_output_and_remembers() {
    let world = World::new();
    let blocks = vec![bash("make paint"), ask(&[question("Which colours?", true), question("Why?", false)])];
    let replies = [
        r#"{"answers": ["Red, Green", "In my own words"], "reasoning": "r"}"#,
        r#"{"decision": "End", "message": "", "reasoning": "Enough."}"#,
    ];
    let mock = model(blocks, move |request, number| request.answer(replies[number]));
    let transcript = completed(mock.upstream_of(live(
        &world,
        "prompt: Paint it\nuser: {persona: A painter, oracle_model: claude-haiku-4-5-20251001, max_turns: 3}",
    )));
    assert_eq!(
        transcript.entries("answers")[0]["answers"],
        json!({"Which colours?": "Red, Green", "Why?": "In my own words"})
    );
    assert_eq!(
        transcript.entries("decision")[0],
        &json!({"oracle": "turn", "decision": "end", "reasoning": "Enough."})
    );
    assert_eq!(
        (&transcript.0["oracle_usage"]["calls"], &transcript.0["oracle_usage"]["input_tokens"]),
        (&json!(2), &json!(2000))
    );

    let [first, second] = &oracle_requests(&mock)[..] else { panic!() };
    let body = first.json();
    assert_eq!(
        [&body["model"], &body["output_config"]["format"]["type"]],
        ["claude-haiku-4-5-20251001", "json_schema"]
    );
    assert_eq!(
        (&body["output_config"]["format"]["schema"]["additionalProperties"], first.headers["x-api-key"].as_str()),
        (&json!(false), REAL_KEY)
    );
    assert!(["A painter", "Paint it", "make paint", "All in Green"].iter().all(|text| first.body.contains(text)));
    assert!(second.body.contains("In my own words") && second.body.contains("Done."));
    assert!(mock.requests().iter().all(|request| request.is_from_oracle() || !request.body.contains("A painter")));
}

#[test]
fn it_waits_as_the_api_asks_and_tries_again() {
    let world = World::new();
    let times = std::sync::Arc::new(Mutex::new(Vec::new()));
    let noted = times.clone();
    let mock = model(one_question(), move |request, number| {
        noted.lock().unwrap().push(Instant::now());
        match number {
            0 => api_error(429, &["retry-after: 2"], "slow down"),
            1 => api_error(529, &["retry-after-ms: 1"], "overloaded"),
            2 => Vec::new(),
            _ => request.answer(RED),
        }
    });
    assert_eq!(completed(mock.upstream_of(live(&world, "prompt: go"))).texts("reasoning"), ["I like it."]);
    let times = times.lock().unwrap();
    assert!(times.len() == 4 && (times[1] - times[0]).as_millis() >= 2000);
}

#[test]
fn a_refusal_or_a_malformed_reply_is_asked_again_with_a_correction() {
    let world = World::new();
    let mock = model(one_question(), |request, number| match number {
        0 => reply(200, &[], r#"{"stop_reason": "refusal", "content": [], "usage": {}}"#),
        1 => request.answer("Red, I think"),
        2 => request.answer(r#"{"answers": ["Red", "Green"], "reasoning": ""}"#),
        _ => request.answer(RED),
    });
    completed(mock.upstream_of(live(&world, "prompt: go")));
    for (request, correction) in
        oracle_requests(&mock)[1..].iter().zip(["refused", "not JSON", "2 answers for 1 question"])
    {
        assert!(request.body.contains(correction), "{correction}");
    }
}

#[test]
fn an_oracle_that_fails_for_good_exits_2() {
    type Failure = fn() -> Reply;
    let failures: [(Failure, usize, &str); 4] = [
        (|| api_error(400, &[], "bad schema"), 1, "bad schema"),
        (|| api_error(529, &["x-should-retry: false"], "go away"), 1, "go away"),
        (|| api_error(529, &["retry-after-ms: 1"], "overloaded"), 5, "529"),
        (|| reply(200, &[], "<html>"), 4, "no usable reply in 4 attempts"),
    ];
    for (failure, requests, reason) in failures {
        let world = World::new();
        let mock = model(one_question(), move |_, _| failure());
        let transcript = mock.upstream_of(live(&world, "prompt: go")).ran().exits(2).says(reason).transcript();
        assert_eq!((transcript.texts("oracle"), oracle_requests(&mock).len()), (vec!["error"], requests));
    }
}

#[test]
fn follow_ups_stop_at_their_cap_without_asking_again() {
    let world = World::new();
    let mock =
        model(vec![], |request, _| request.answer(r#"{"decision": "continue", "message": "More.", "reasoning": ""}"#));
    let transcript = completed(mock.upstream_of(live(&world, "prompt: go\nuser: {max_turns: 2}")));
    assert_eq!((transcript.texts("user"), oracle_requests(&mock).len()), (vec!["go", "More.", "More."], 2));
}

#[test]
fn a_fixed_user_needs_no_oracle() {
    let world = World::new();
    let config = "prompt: go\nuser: {answers: {COLOUR: [Red, Green]}, messages: [Again.]}";
    let transcript =
        completed(scripted(&world, config, &[ask(&[question("Which colours?", true)]), json!({"text": "First."})]));
    assert!(transcript.texts("text")[0].contains("\"Red, Green\"") && transcript.0.get("oracle_usage").is_none());
    assert_eq!(transcript.texts("user"), ["go", "Again."]);
}

#[test]
fn with_a_subscription_it_asks_through_claude_code() {
    let world = World::new();
    let call = json!({"tool": "StructuredOutput", "input": serde_json::from_str::<Value>(RED).unwrap()});
    let mock = model(one_question(), move |request, number| {
        request.answer(if number == 0 { call.clone() } else { "Given.".into() })
    });
    let mut command = live(&world, "prompt: go");
    command.env("ANTHROPIC_BASE_URL", mock.url()).env("CLAUDE_CODE_OAUTH_TOKEN", "sk-ant-oat01-made-up-token");
    assert_eq!(completed(command).texts("reasoning"), ["I like it."]);
    let request = &oracle_requests(&mock)[0];
    assert_eq!(
        (request.tools(), request.headers["authorization"].as_str()),
        (vec!["StructuredOutput".to_owned()], "Bearer sk-ant-oat01-made-up-token")
    );
    assert!(request.headers["user-agent"].starts_with("claude-cli"));
}
