//! Reading, merging and checking session files.

use serde_json::{Value, json};

use super::{live, scripted};
use crate::harness::mock::Mock;
use crate::harness::{Run, World};

fn resolved(world: &World, args: &[&str]) -> Value {
    world.run(&[&["session", "--dry-run"], args].concat()).ok().transcript().0
}

#[test]
fn defaults_are_scuttleruns() {
    let world = World::new();
    let config = resolved(&world, &["--prompt", "go"]);
    let expected = json!({
        "model": "claude-haiku-4-5", "effort": "high", "max_turns": 50, "timeout": 300, "permission_mode": "bypassPermissions", "auth": "auto",
        "tools": ["Read", "Write", "Edit", "Bash", "Glob", "Grep", "AskUserQuestion", "Skill", "Agent"],
    });
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&config[key], value, "{key}"));
    assert_eq!(
        (&config["user"]["max_turns"], &config["sandbox"]["network"]["allow_local_binding"]),
        (&json!(0), &json!(false))
    );
    assert_eq!(config["sandbox"]["filesystem"]["deny_write"], json!([".env"]));
}

#[test]
fn maps_merge_lists_replace_and_flags_come_last() {
    let world = World::new();
    world.write("base/skill/SKILL.md", "");
    world.write("base/base.yaml", "model: a\ntools: [Read, Bash]\nadditional_tools: [Edit]\nuser: {max_turns: 2}\nproject: {files: {a: '1', b: '2'}}\nsdk: {agents: {r: {prompt: p}}}");
    world.write("top.yaml", "prompt: go\nmodel: b\nadditional_tools: [Bash, Write]\nuser:\nproject: {files: {b: '3'}, skills: [./skill]}\nsdk: {agents: {r: {description: d}}}");
    let config =
        resolved(&world, &["base/base.yaml", "top.yaml", "--effort", "low", "--model", "", "--deny-read", "/x"]);
    assert_eq!(
        [&config["model"], &config["effort"], &config["user"]["max_turns"]],
        [&json!("b"), &json!("low"), &json!(0)]
    );
    assert_eq!(
        (&config["tools"], &config["project"]["files"]),
        (&json!(["Read", "Bash", "Write"]), &json!({"a": "1", "b": "3"}))
    );
    assert_eq!(config["project"]["skills"], json!([world.path("base/skill")]));
    assert_eq!(config["sandbox"]["filesystem"]["deny_read"], json!(["~/.ssh", "~/.aws", "~/.config/gcloud", "/x"]));
    assert_eq!(
        resolved(&world, &["base/base.yaml", "top.yaml", "--tools", " Grep, Glob "])["tools"],
        json!(["Grep", "Glob"])
    );
}

#[test]
fn a_file_cannot_take_a_profiles_protection_away() {
    let world = World::new();
    world.write("s.yaml", "prompt: go\ndisallowed_tools: [Grep]\nsandbox:");
    let config = resolved(&world, &["s.yaml", "--profile", "readonly"]);
    assert_eq!(config["disallowed_tools"], json!(["Grep", "Write", "Edit", "NotebookEdit"]));
    assert!(config["sandbox"]["filesystem"]["deny_write"].as_array().unwrap().contains(&json!(".")));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let world = World::new();
    let clean =
        "version: \"1\"\nprompt: |\n  Café, two\n  lines\nmax_turns: 5\nproject:\n  files:\n    my notes.txt: yes\n";
    let expected = resolved(&world, &[&world.write("clean.yaml", clean)]);
    let variants = [
        format!("\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        format!("# A comment\n---\n{clean}user:\nsdk:\nsandbox:\n  network:\n"),
        clean.replace("\"1\"", "1").replace(": 5", ":\t5.0  "),
        format!("\u{feff}---\r\n{clean}...\n"),
    ];
    for variant in variants {
        assert_eq!(resolved(&world, &[&world.write("a folder/é.yaml", &variant)]), expected, "{variant:?}");
    }
}

#[test]
fn an_error_names_the_file_the_line_and_the_remedy() {
    let world = World::new();
    let cases = [
        (
            "prompt: go\nsandbox:\n  filesystem:\n    deny_reads:\n      - x",
            "s.yaml:4: unknown key `sandbox.filesystem.deny_reads`; did you mean `deny_read`?",
        ),
        ("prompt: go\nuser:\n  turn_policy: reactive", "s.yaml:3: unknown key `user.turn_policy`"),
        ("prompt: go\n\neffort: hihg", "s.yaml:3: `effort` cannot be `hihg`; did you mean `high`?"),
        ("prompt: go\nmax_turns: 0", "s.yaml:2: `max_turns`: expected a whole number from 1 up"),
        ("prompt: go\ntools: Bash", "s.yaml:2: `tools`: expected a list"),
        ("prompt: go\nsdk:\n  env:\n    PORT: [80]", "s.yaml:4: `sdk.env.PORT`: expected text (put it in quotes)"),
        ("prompt: go\nversion: 2", "reads version 1, not 2"),
        ("prompt: a\nprompt: b", "s.yaml:2: the key `prompt` is given twice"),
        ("prompt: go\nuser:\n\tpersona: x", "indent with spaces, not tabs"),
        ("prompt: [go", "s.yaml:"),
        ("prompt: a\n---\nprompt: b", "more than one document"),
        ("- prompt", "expected lines of the form `key: value`"),
        ("prompt: go\ndisallowed_tools: [bash]", "there is no tool `bash`; write `Bash`"),
        ("prompt: go\nsandbox: {network: {allowed_domains: [*.a.test]}}", "in quotes"),
        ("model: m", "there is no `prompt`"),
        ("prompt: go\nproject:\n  skills:\n    - nowhere", "s.yaml:4: `project.skills.0`: there is no folder"),
        ("prompt: go\nproject: {git_commit: true}", "needs `git_init: true`"),
        ("prompt: go\nsdk: {thinking: {type: enabled, budget_tokens: 5}}", "must be 1024 or more"),
        ("prompt: go\nsandbox:\n  network:\n    allowed_domains:\n      - a.test\n      - https://b.test", "s.yaml:6:"),
        ("prompt: go\nsandbox: {filesystem: {allow_read: [~/nowhere]}}", "create it, or remove the rule"),
    ];
    for (config, message) in cases {
        world.write("s.yaml", config);
        assert_eq!(world.run(&["session", "s.yaml", "--dry-run"]).exits(1).says(message).stdout, "");
    }
    world.run(&["session", "missing.yaml"]).exits(1).says("cannot read missing.yaml");
    world.write("s.yaml", b"\xff\xfep\0");
    world.run(&["session", "s.yaml"]).exits(1).says("save it as UTF-8");
    for (flag, value) in [
        ("--effort", "bogus"),
        ("--max-turns", "0"),
        ("--timeout", "soon"),
        ("--max-budget-usd", "-1"),
        ("--auth", "key"),
        ("--max-budget-usd", "nan"),
    ] {
        world.run(&["session", "--prompt", "go", "-n", flag, value]).exits(1).says(&format!("brig: {flag}: "));
    }
}

#[test]
fn a_files_key_cannot_leave_the_project() {
    let world = World::new();
    for key in ["../x", "/etc/x", "a/../../x", ".git/config", "./.git/hooks/x", "sub/.git/config", "a/", "."] {
        live(&world, &format!("prompt: go\nproject: {{files: {{'{key}': x}}}}"))
            .arg("-n")
            .ran()
            .exits(1)
            .says("must name a file inside the project");
    }
    live(&world, "prompt: go\nproject: {files: {a/../b: x}}").arg("-n").ran().ok();
}

#[test]
fn input_past_a_limit_is_refused_within_a_cap_on_memory_and_time() {
    let world = World::new();
    let laughs = (1..30)
        .fold("a0: &a0 [x, x]\n".to_owned(), |text, n| format!("{text}a{n}: &a{n} [*a{0}, *a{0}, *a{0}]\n", n - 1));
    let cases = [
        (format!("prompt: {}", "x".repeat(17 << 20)), "limit of 16 MiB"),
        (laughs, "limit"),
        (format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a, ".repeat(100_000)), "use fewer aliases"),
        (format!("a: {}", "[".repeat(1 << 20)), "limit"),
        (format!("a: {}", "- ".repeat(1 << 20)).replace("a: ", "a:\n"), "limit"),
        (format!("# \u{2028}a: {}", "[".repeat(1 << 20)), "limit"),
        (format!("%TAG ! {}\n---\na: [{}]", "x".repeat(1 << 18), "!a b, ".repeat(100_000)), "directive"),
        (format!("a: [{}]", "1,".repeat(8_000_000)), "limit"),
    ];
    for (config, message) in cases {
        world.write("s.yaml", config);
        let capped = format!(
            "ulimit -v 1000000; ulimit -t 20; exec '{}' session s.yaml -n",
            crate::harness::brig_binary().display()
        );
        world.outside(&capped).exits(1).says(message);
    }
    world.run(&["session", "/dev/zero"]).exits(1).says("limit of 16 MiB");
}

#[test]
fn a_launch_that_cannot_start_leaves_nothing_behind() {
    let world = World::new();
    live(&world, "prompt: go").ran().exits(1).says("no credential for the model").says("--script");
    live(&world, "prompt: go\nauth: api-key").ran().exits(1).says("ANTHROPIC_API_KEY is not set");
    scripted(&world, "prompt: go", &[])
        .env_remove("BRIG_CLAUDE")
        .env("PATH", "/nowhere")
        .ran()
        .exits(1)
        .says("cannot find Claude Code");
    scripted(&world, "prompt: go", &[json!({"txt": "x"})])
        .ran()
        .exits(1)
        .says("script.yaml:1: unknown key `agent.0.txt`; did you mean `text`?");
    let taken = Mock::model([]);
    scripted(&world, "prompt: go", &[])
        .args(["--publish", &taken.port.to_string()])
        .ran()
        .exits(2)
        .says("cannot publish port");
    assert_eq!((world.records().len(), world.outside("find $TMPDIR -name 'project-*'").stdout.as_str()), (0, ""));
}

#[test]
fn the_schema_accepts_the_examples_and_refuses_a_typo() {
    let world = World::new();
    let schema =
        jsonschema::validator_for(&serde_json::from_str(&world.run(&["schema"]).ok().stdout).unwrap()).unwrap();
    for file in ["examples/tour.yaml", "examples/interactive.yaml", "profiles/crankfix.yaml", "profiles/readonly.yaml"]
    {
        let config: Value =
            serde_yaml::from_str(&std::fs::read_to_string(crate::harness::repo(file)).unwrap()).unwrap();
        assert!(schema.is_valid(&config), "{file}");
    }
    assert!(!schema.is_valid(&json!({"sandbox": {"netwrok": {}}})) && !schema.is_valid(&json!({"max_turns": 0})));
}

#[test]
fn a_gate_takes_the_default_tools_away_and_two_profiles_clash() {
    let world = World::new();
    world.write("s.yaml", "prompt: go\nextends: readonly\ngate: {registry: <built-in>/registry.suite.json}");
    assert_eq!(resolved(&world, &["s.yaml"])["tools"], json!([]));
    world.run(&["session", "-n", "s.yaml", "--profile", "default"]).exits(1).says("keep one of the two");
}

#[test]
fn values_are_read_as_people_type_them() {
    let world = World::new();
    let config = "prompt: 42\nmax_turns: '20'\ntimeout: 1h 30m\nmax_budget_usd: $2.50\nproject:\n  git_init: yes\n  files:\n    \
                  pkg/__init__.py:\n    VERSION: 1.10\nsdk: {env: {DEBUG: 1, CI: true, COUNTRY: no, MODE: 0o755}}\n\
                  user: {answers: {port: 8080, sizes: [1, 2.0]}}\nsandbox: {network: {allow_local_binding: On}}";
    let read = live(&world, config).arg("--dry-run").ran().ok().transcript().0;
    assert_eq!(
        ["/prompt", "/max_turns", "/timeout", "/max_budget_usd", "/project/git_init"]
            .map(|key| read.pointer(key).unwrap()),
        [&json!("42"), &json!(20), &json!(5400), &json!(2.5), &json!(true)]
    );
    assert_eq!(read["project"]["files"], json!({"pkg/__init__.py": "", "VERSION": "1.10"}));
    assert_eq!(read["sdk"]["env"], json!({"DEBUG": "1", "CI": "true", "COUNTRY": "no", "MODE": "0o755"}));
    assert_eq!(read["user"]["answers"], json!({"port": "8080", "sizes": ["1", "2.0"]}));
    live(&world, "prompt: go").args(["--dry-run", "--timeout", "10m"]).ran().ok().prints("timeout: 600");
    live(&world, "prompt: go\ntimeout: soon").arg("--dry-run").ran().exits(1).says("session.yaml:2").says("10m");
}
