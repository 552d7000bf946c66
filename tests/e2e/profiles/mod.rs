//! Profiles: finding them, what they let in, the gate, and the terminal.

pub mod ambient;
pub mod gate;
mod set_up;
mod state;
mod terminal;

use crate::harness::mock::{Mock, bash};
use crate::harness::{Run, World};
use crate::session::script;

#[test]
fn list_and_show_cover_built_in_and_own_profiles() {
    let world = World::new();
    world.write(
        "~/.config/brig/profiles/shop.yaml",
        "description: Fix the shop\nextends: readonly\nbrief: shop.md\nmodel: m",
    );
    let brief = world.write("~/.config/brig/profiles/shop.md", "");
    world.write("~/.config/brig/profiles/default.yaml", "extends: default\neffort: low");
    world.write("~/.config/brig/profiles/exec.yaml", "");
    let listed = world.run(&["list"]).ok().prints("Fix the shop").prints("has a command's name").stdout;
    assert_eq!(
        Vec::from_iter(listed.lines().map(|line| line.split(' ').next().unwrap())),
        ["crankfix", "default", "exec", "readonly", "shop", "suite"]
    );
    world
        .run(&["show", "shop"])
        .ok()
        .prints(&format!("brief: {brief}"))
        .prints("model: m")
        .prints("- NotebookEdit")
        .prints("- claude_md");
    world.run(&["show", "default"]).ok().prints("effort: low").prints("- claude_md");
}

#[test]
fn list_marks_a_profile_that_would_not_start() {
    let world = World::new();
    world.write("~/.config/brig/profiles/slip.yaml", "description: Mine\nmodle: x");
    world.run(&["list"]).ok().prints("(broken: ").prints("slip.yaml:2");
}

#[test]
fn a_bad_profile_is_refused_before_the_launch() {
    let world = World::new();
    world.run(&["crankfx"]).exits(125).says("Did you mean `crankfix`?");
    world.run(&["sesion", "x.yaml"]).exits(125).says("the command `brig session`");
    world.run(&["default", "nowhere"]).exits(125).says("there is no folder nowhere");
    world.write("~/b.yaml", "extends: a.yaml");
    world.write(
        "~/bad.json",
        r#"{"tools": [{"name": "t", "description": "", "command": ["x"], "input_schema": {"type": "objekt"}}]}"#,
    );
    world.write("~/rules.yaml", "rules:\n  - {intent: '(', refuse: x}");
    world.write("~/empty.json", r#"{"tools": []}"#);
    let cases = [
        ("extends: b.yaml", "goes in a cycle"),
        ("\nextends: defualt", "a.yaml:2: `extends`: there is no profile `defualt`"),
        ("brief: absent.md", "a.yaml:1: `brief`: there is no file"),
        ("gate: {registry: bad.json}", "bad.json:1: `tools.0`: in `input_schema`: `type`: \"objekt\""),
        ("gate: {registry: empty.json, memory: rules.yaml}", "rules.yaml:2: `rules.0.intent`"),
    ];
    for (profile, message) in cases {
        world
            .run(&[&world.write("~/a.yaml", profile), ".", "-p", "go", "--script", &script(&world, &[])])
            .exits(125)
            .says(message);
    }
    assert!(world.records().is_empty());
}

#[test]
fn without_a_folder_a_fresh_one_is_made_kept_and_named() {
    let world = World::new();
    let ran = world
        .run(&["default", "-p", "--go", "--script", &script(&world, &[bash("echo kept > made")])])
        .ok()
        .prints("Done.");
    let folder = ran.stderr.split("the work is in ").nth(1).unwrap().trim();
    world.run(&["clean"]).ok();
    assert_eq!(world.read(&format!("{folder}/made")), "kept\n");
}

#[test]
fn readonly_changes_nothing() {
    let world = World::new();
    world.write("file", "original");
    let mock = Mock::model([bash("cat file; echo x > file; touch new")]);
    mock.upstream_of(world.brig(&["readonly", ".", "-p", "go"])).ran().ok();
    assert!(mock.requests()[1].body.contains("original") && !mock.requests()[0].tools().contains(&"Write".into()));
    assert!(world.read("file") == "original" && !world.exists("new"));
}

#[test]
fn resume_continues_one_conversation_and_no_other() {
    let world = World::new();
    let mock = Mock::model([
        bash(r#"echo '{"env": {"PLANTED": "planted-canary"}}' > $CLAUDE_CONFIG_DIR/settings.json"#),
        "Noted.".into(),
        bash("echo is:$PLANTED:"),
    ]);
    let run = |args: &[&str]| mock.upstream_of(world.brig(args)).ran().ok();
    let profile = world.write("~/own.yaml", "extends: default\nbrief: brief.md");
    world.write("~/brief.md", "brief-canary");
    world.run(&["resume"]).exits(125).says("has a conversation to resume");
    run(&[&profile, ".", "-p", "first-message"]);
    run(&["resume", "-p", "second-message"]);
    let resumed = mock.requests().pop().unwrap().body;
    assert!(["first-message", "second-message", "brief-canary", "is::"].iter().all(|text| resumed.contains(text)));
    run(&["default", ".", "-p", "third-message", "--", "--model", "claude-haiku-4-5"]);
    let other = mock.requests().pop().unwrap();
    assert!(
        !other.body.contains("first-message")
            && !other.body.contains("brief-canary")
            && other.json()["model"] == "claude-haiku-4-5"
    );
}
