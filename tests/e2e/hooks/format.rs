use serde_json::json;

use super::*;

fn after_write(world: &World, path: &str) -> Ran {
    let payload = json!({"cwd": world.work, "tool_name": "Write", "tool_input": {"file_path": world.path(path)}});
    world.brig(&["claude", "hook", "post-tool-use"]).fed(&payload.to_string()).ok()
}

#[test]
fn the_hook_formats_keeps_the_mode_and_tells_the_agent_once() {
    let world = World::new();
    world.write("my notes é.md", UNTIDY);
    let owner = if is_root() { "chown 4321:4321 *.md;" } else { "" };
    let before = world.outside(&format!("{owner} chmod 750 *.md; ls -lnA | tail -n +2 | cut -c -22")).ok().stdout;
    let reply = parsed(&after_write(&world, "my notes é.md").stdout);
    assert_eq!(reply["hookSpecificOutput"]["hookEventName"], "PostToolUse");
    assert!(reply["hookSpecificOutput"]["additionalContext"].as_str().unwrap().contains("my notes é.md"));
    assert_eq!(world.read("my notes é.md"), TIDY);
    assert_eq!(world.outside("ls -lnA | tail -n +2 | cut -c -22").stdout, before);
    assert_eq!(after_write(&world, "my notes é.md").stdout, "{}\n");
}

#[test]
fn a_codex_patch_has_each_surviving_file_formatted() {
    let world = World::new();
    let names = ["added.md", "moved.md", "updated.md", "old.md", "deleted.md", "quoted.md"];
    names.iter().for_each(|name| drop(world.write(&format!("sub/{name}"), UNTIDY)));
    let patch = "*** Begin Patch\n*** Add File: added.md\n+*** Add File: quoted.md\n*** Update File: old.md\n\
        *** Move to: moved.md\n*** Delete File: deleted.md\n*** Update File: updated.md\r\n*** End Patch";
    let payload = json!({"cwd": world.path("sub"), "tool_name": "apply_patch", "tool_input": {"command": patch}});
    world.brig(&["codex", "hook", "post-tool-use"]).fed(&payload.to_string()).ok().prints("moved.md");
    assert_eq!(names.map(|name| world.read(&format!("sub/{name}"))), [TIDY, TIDY, TIDY, UNTIDY, UNTIDY, UNTIDY]);
}

#[test]
fn ignore_files_are_honoured_unless_forced() {
    let world = World::new();
    world.write(".prettierignore", "\u{feff}vendor/\r\n*.gen.md\r\n");
    world.write(".scutignore", "!keep.gen.md\n");
    world.write(".brigignore", "/top.md\n");
    let names = ["vendor/deep/a.md", "a.gen.md", "top.md", "keep.gen.md", "sub/top.md"];
    for name in names {
        world.write(name, UNTIDY);
        after_write(&world, name);
    }
    assert_eq!(names.map(|name| world.read(name)), [UNTIDY, UNTIDY, UNTIDY, TIDY, TIDY]);
    world.run(&["format", "top.md"]).ok().says("ignore file");
    world.run(&["format", "--force", "top.md"]).ok().prints("formatted top.md");
}

#[test]
fn what_cannot_be_formatted_is_left_alone() {
    let world = World::new();
    world.write("open.md", "---\nname: x\n#  T");
    world.write("latin.md", b"#  caf\xe9");
    world.write("huge.md", "#  T\n".repeat(2 << 20));
    world.write("locked.md", UNTIDY);
    world.write("~/outside/a.md", UNTIDY);
    world.outside("chmod 444 locked.md; mkfifo pipe.md; ln -s ~/outside/a.md link.md; ln -s ~/outside out").ok();
    let sums = || world.outside("cksum open.md latin.md huge.md locked.md link.md").ok().stdout;
    let before = sums();
    for (name, cause) in [
        ("open.md", "front matter"),
        ("latin.md", "UTF-8"),
        ("huge.md", "8 MiB"),
        ("locked.md", "read-only"),
        ("pipe.md", "regular file"),
        ("link.md", "leads out"),
        ("out/a.md", "leads out"),
        ("missing.md", "No such file"),
    ] {
        assert_eq!(after_write(&world, name).stdout, "{}\n");
        world.run(&["format", name]).exits(1).says(name).says(cause);
    }
    assert_eq!(sums(), before);
}

#[test]
fn a_link_within_the_project_stays_a_link() {
    let world = World::new();
    world.write("AGENTS.md", UNTIDY);
    world.outside("ln -s AGENTS.md CLAUDE.md").ok();
    after_write(&world, "CLAUDE.md");
    assert!(world.path("CLAUDE.md").is_symlink() && world.read("AGENTS.md") == TIDY);
}

#[test]
fn with_a_language_the_result_goes_to_stdout() {
    let world = World::new();
    world.write("notes.txt", UNTIDY);
    assert_eq!(installed(&world, "scut", &["format", "markdown", "notes.txt"]).ran().ok().stdout, TIDY);
    assert_eq!(world.brig(&["format", "markdown"]).fed(UNTIDY).ok().stdout, TIDY);
    assert_eq!(world.read("notes.txt"), UNTIDY);
}
