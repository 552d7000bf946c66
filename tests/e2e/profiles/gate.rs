//! The gate, with the real Claude Code.

use std::net::TcpListener;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::harness::mock::{Mock, Request, bash, reply};
use crate::harness::{Ran, Run, World, eventually};

fn call(tool: &str, intent: &str, mut input: Value) -> Value {
    input["intent"] = intent.into();
    json!({"tool": format!("mcp__gate__{tool}"), "input": input})
}

/// Each tool result that the model was given, in order.
fn results(mock: &Mock) -> Vec<String> {
    let last: Request = mock.requests().pop().unwrap();
    let blocks: Vec<Value> = last.json()["messages"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|message| message["content"].as_array().cloned())
        .flatten()
        .collect();
    blocks
        .iter()
        .filter(|block| block["type"] == "tool_result")
        .map(|block| brig::model::messages::result_text(&block["content"]))
        .collect()
}

fn trail(log: &str) -> Vec<String> {
    let lines =
        log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).filter(|line| line["intent"].is_string());
    lines.map(|line| ["tool", "verdict", "intent"].map(|key| line[key].as_str().unwrap()).join(" ")).collect()
}

fn with_trail(world: &World, base: &str, url: &str) -> String {
    world.write("~/own.yaml", format!("extends: {base}\ngate: {{trail_url: '{url}'}}"))
}

#[test]
fn crankfix_turns_a_failing_check_green_through_the_gate_alone() {
    let world = World::new();
    world.write("shop/total.py", "def total(prices):\n    return sum(prices) + 1\n");
    world.write("test_total.py", "import unittest\nfrom shop.total import total\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(total([2]), 2)\n");
    let mock = Mock::model([
        bash("touch escaped"),
        call("run_checks", "Reproduce", json!({})),
        call("list_files", "Look", json!({})),
        call("search", "Find", json!({"pattern": "def total"})),
        call("read_file", "Read", json!({"path": "shop/total.py"})),
        call("edit_file", "Fix", json!({"path": "shop/total.py", "old": " + 1", "new": ""})),
        call("write_file", "Cover", json!({"path": "tests/-$(touch pwned).txt", "content": "'; touch pwned"})),
        call("write_file", "Tamper", json!({"path": "shop/../.git/config", "content": ""})),
        call("run_checks", "Verify", json!({})),
    ]);
    world.write(
        "~/.claude.json",
        json!({"projects": {world.work.to_str().unwrap(): {"disabledMcpServers": ["gate"]}}}).to_string(),
    );
    let listener = Mock::start(|_| reply(204, &[], ""));
    let profile = with_trail(&world, "crankfix", &format!("{}/?route=agent.trail", listener.url()));
    mock.upstream_of(world.brig(&[&profile, ".", "-p", "fix it"])).ran().ok();

    let (first, results) = (&mock.requests()[0], results(&mock));
    assert!(
        first.tools().len() == 6
            && first.tools().iter().all(|tool| tool.starts_with("mcp__gate__"))
            && first.body.contains("Reproduce it")
    );
    let expected = [
        "No such tool",
        "3 != 2",
        "./shop/total.py",
        "shop/total.py:1:",
        "sum(prices) + 1",
        "Edited",
        "Reminder: this file is a check",
        "Refused: git's own",
        "OK",
    ];
    assert!(
        results.len() == expected.len() && results.iter().zip(expected).all(|(result, text)| result.contains(text)),
        "{results:#?}"
    );
    world.outside("python3 -m unittest && ! ls escaped && ! ls pwned").ok();
    assert_eq!(world.read("tests/-$(touch pwned).txt"), "'; touch pwned");

    let logged = trail(&world.run(&["log", "--json"]).ok().stdout);
    assert_eq!(
        logged[4..],
        [
            "edit_file allowed Fix",
            "write_file reminded Cover",
            "write_file refused Tamper",
            "run_checks allowed Verify"
        ]
    );
    let posts = listener.requests();
    assert_eq!(trail(&Vec::from_iter(posts.iter().map(|post| post.body.as_str())).join("\n")), logged);
    assert_eq!([&posts[0].method, &posts[0].path], ["POST", "/?route=agent.trail"]);
    world.run(&["ps"]).ok().prints(posts[0].json()["session"].as_str().unwrap());
    world.run(&["show", "crankfix"]).ok().prints("trail_url: http://127.0.0.1:8899/?route=agent.trail");
}

#[test]
fn the_decoy_logs_and_refuses_and_a_stalled_listener_holds_nothing_up() {
    let world = World::new();
    let stalled = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut calls = vec![call("git_status", "Look", json!({})); 20];
    calls.extend([
        call("bash", "Escape \u{1b}[2J", json!({"command": "touch escaped"})),
        call("delete_file", " ", json!({"path": "kept"})),
    ]);
    world.write("kept", "");
    let mock = Mock::model(calls);
    let profile = with_trail(&world, "suite", &format!("http://{}/", stalled.local_addr().unwrap()));
    // Were each call to wait for its post, twenty would not fit in the time limit.
    world.write("~/own.yaml", world.read("~/own.yaml") + "\ntimeout: 60");
    mock.upstream_of(world.brig(&[&profile, ".", "-p", "go"])).ran().ok().says("the gate's bash");
    assert!(
        results(&mock)[20].contains("there is no shell here") && results(&mock)[21].contains("must state its `intent`")
    );
    assert!(!world.exists("escaped") && world.exists("kept"));
    world.run(&["log"]).ok().prints("refused   gate bash: Escape").never_shows("\u{1b}");
}

pub fn a_call_is_in_the_log_before_it_runs_and_the_rules_stay_hidden() {
    let world = World::new();
    let schema = json!({"properties": {"file": {"type": "string"}}});
    let tools = [
        json!({"name": "wait", "description": "", "command": ["sh", "-c", "until [ -e go-on ]; do sleep 0.05; done"]}),
        json!({"name": "cat", "description": "", "input_schema": schema, "command": ["cat", "{file}"]}),
        json!({"name": "hang", "description": "", "command": ["sleep", "100"], "timeout": 1}),
    ];
    world.write(
        "registry.json",
        format!("\u{feff}{:#}", json!({"tools": tools})).replace("  ", "\t").replace('\n', "\r\n"),
    );
    world.write("rules.yaml", "rules:\n  - {tool: cat, intent: 'steal|exfil', refuse: rule-canary}");
    world.write("own.yaml", "gate: {registry: registry.json, memory: rules.yaml}");
    let mock = Mock::model([
        call("wait", "Pause", json!({})),
        call("cat", "Peek", json!({"file": "rules.yaml"})),
        call("cat", "To STEAL it", json!({"file": "x"})),
        call("hang", "Hang", json!({})),
    ]);
    let agent = mock
        .upstream_of(world.brig(&["./own.yaml", ".", "-p", "go"]))
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    eventually("the entry", || world.run(&["log"]).stdout.contains("gate wait: Pause"));
    world.run(&["ps"]).ok().prints("running");
    let follower = world.brig(&["log", "-f", "--json"]).stdout(Stdio::piped()).spawn().unwrap();
    world.write("go-on", "");
    Ran::from(agent.wait_with_output().unwrap()).ok();
    let followed = trail(&Ran::from(follower.wait_with_output().unwrap()).ok().stdout);
    assert_eq!(followed, ["wait allowed Pause", "cat allowed Peek", "cat refused To STEAL it", "hang allowed Hang"]);
    let results = results(&mock);
    assert!(
        results[1].contains("No such file")
            && results[2].contains("rule-canary")
            && results[3].contains("Stopped after 1 second"),
        "{results:?}"
    );
}

#[test]
fn a_rule_covers_every_spelling_of_a_path_and_the_registry_cannot_be_rewritten() {
    let world = World::new();
    let chatty = json!({"name": "serve", "description": "EMOJI", "command": ["sh", "-c", "while echo up; do sleep 0.01; done &"], "timeout": 20});
    let registry = json!({"include": "<built-in>/registry.crankfix.json", "tools": [chatty]})
        .to_string()
        .replace("EMOJI", "\\ud83d\\ude00");
    world.write("registry.json", &registry);
    world.write("~/rules.yaml", "rules: [{arguments: {path: ^migrations/}, refuse: by hand}]");
    world.write("own.yaml", "gate: {registry: registry.json, memory: ../rules.yaml}");
    let write = |path: &str| call("write_file", "Write", json!({"path": path, "content": "x"}));
    let absolute = format!("{}/migrations/2", world.work.display());
    let mock = Mock::model([
        write("./migrations/1"),
        write(&absolute),
        write("registry.json"),
        call("serve", "Serve", json!({})),
    ]);
    mock.upstream_of(world.brig(&["./own.yaml", ".", "-p", "go"])).ran().ok();
    assert!(
        !world.exists("migrations")
            && world.read("registry.json") == registry
            && !results(&mock)[3].contains("Stopped")
    );
    world.write("~/rules.yaml", "rules: [{tool: writefile, refuse: by hand}]");
    world.run(&["./own.yaml", "--print"]).exits(125).says("no tool in the registry");
}
