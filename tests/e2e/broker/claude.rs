//! What Claude Code needs of brig in order to work in a jail as it does outside.

use serde_json::json;

use super::logins::{FAR_FUTURE, SECRET, anthropic, store_login};
use crate::harness::mock::{Mock, reply};
use crate::harness::terminal::Terminal;
use crate::harness::{Run, World};
use crate::network::servers::Site;

#[test]
fn fast_mode_and_the_servers_models_are_there() {
    let site = Site::start(anthropic);
    let world = World::new();
    store_login(&world, SECRET, FAR_FUTURE);
    let added = json!([{"value": "claude-added-1", "label": "Added model", "description": "From the server"}]);
    world.write("~/.claude.json", json!({"additionalModelOptionsCache": added}).to_string());
    let proxied = site.proxy_of(&world, world.command("env"));
    let variables = proxied.get_envs().filter(|(name, _)| *name == "HTTPS_PROXY" || *name == "SSL_CERT_FILE");
    let variables = variables.map(|(name, value)| format!("{}='{}' ", name.display(), value.unwrap().display()));
    let terminal = Terminal::open(&world);
    terminal.tmux(&["resize-window", "-x", "100", "-y", "60"]);
    terminal.enter(&format!("clear; {}brig default .", String::from_iter(variables)));
    for (command, shown) in [("/model", "Added model"), ("/fast on", "Fast mode ON")] {
        terminal.wait_for("bypass permissions");
        terminal.type_text(command);
        terminal.wait_for(command);
        terminal.press("Enter");
        terminal.wait_for(shown);
        terminal.press("Escape");
    }
}

#[test]
fn usage_is_shown_once_claude_code_may_ask_for_it() {
    let usage = r#"{"five_hour": {"utilization": 37, "resets_at": null}}"#;
    let site = Site::start(move |request| match request.path.as_str() {
        "/api/oauth/usage" => reply(200, &["content-type: application/json"], usage),
        _ => anthropic(request),
    });
    let world = World::new();
    store_login(&world, SECRET, FAR_FUTURE);
    let agent = world.brig(&["default", ".", "--env=CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC=", "-p", "/usage"]);
    site.proxy_of(&world, agent).ran().ok().prints("37% used");
}

#[test]
fn a_long_path_keeps_its_conversations_under_either_name() {
    for is_from_before in [false, true] {
        let (world, mock, folder) = (World::new(), Mock::model([]), format!("../{}", "long".repeat(55)));
        world.write(&format!("{folder}/file"), "");
        let run = |args: &[&str]| mock.upstream_of(world.brig(&[&["default", &folder], args].concat())).ran().ok();
        // An earlier brig gave a name that Claude Code ignored.
        let name = if is_from_before { "CLAUDE_CODE_PROJECT_DIR_NAME" } else { "OTHER" };
        run(&["--env", &format!("{name}={}", "a".repeat(65)), "-p", "first-message"]);
        run(&["-p", "go", "--", "--continue"]);
        assert!(mock.requests().pop().unwrap().body.contains("first-message"));
        let names = world.outside("ls ~/.local/state/brig/agents/*/projects").ok().stdout;
        assert!(names.lines().count() == 1 && (names.trim().len() > 64) == is_from_before, "{names}");
    }
}
