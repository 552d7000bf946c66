//! The real Claude Code calls the hooks. Only the model is scripted.

use serde_json::json;

use super::*;

fn script_a_write(world: &World) -> String {
    let write = json!({"tool": "Write", "input": {"file_path": world.path("notes.md"), "content": UNTIDY}});
    world.write("~/script.yaml", json!({"agent": [write, {"text": "Done."}]}).to_string())
}

#[test]
fn the_installed_hook_formats_what_the_agent_writes() {
    let world = World::new();
    let script = script_a_write(&world);
    let session = json!({"prompt": "Write notes.", "sdk": {"setting_sources": ["project"]},
        "sandbox": {"filesystem": {"allow_read": [brig_binary()]}}});
    let session = world.write("~/session.yaml", session.to_string());
    let run = || installed(&world, "brig", &["session", &session, "--workdir", ".", "--script", &script]).ran().ok();
    run();
    assert_eq!(world.read("notes.md"), UNTIDY);
    world.outside("rm notes.md").ok();
    installed(&world, "brig", &["init", "--claude"]).ran().ok();
    run();
    assert_eq!(world.read("notes.md"), TIDY);
}

#[test]
fn a_profile_turns_the_formatter_on() {
    let world = World::new();
    world.write("~/.config/brig/profiles/tidy.yaml", "extends: default\nhooks: {format: true}\n");
    world.run(&["tidy", ".", "-p", "Write notes.", "--script", &script_a_write(&world)]).ok();
    assert_eq!(world.read("notes.md"), TIDY);
}
