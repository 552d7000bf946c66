//! Files that run by themselves: read-only where they exist, and swept where they appear.

use super::{Paused, on_terminal, repository, with_mounts};
use crate::harness::{World, eventually, repo};

const LISTED: [&str; 16] = [
    ".env",
    ".envrc",
    ".mcp.json",
    ".codex/config.toml",
    ".claude/settings.json",
    ".claude/settings.local.json",
    ".claude/hooks/start.sh",
    ".cursor/mcp.json",
    ".cursor/hooks.json",
    ".gemini/settings.json",
    ".vscode/tasks.json",
    ".vscode/settings.json",
    ".vscode/mcp.json",
    ".zed/tasks.json",
    ".zed/settings.json",
    "deep/er/.envrc",
];

fn plant(path: &str) -> String {
    format!("mkdir -p $(dirname {path}) && echo planted > {path}")
}

#[test]
fn the_manual_publishes_the_list() {
    let manual = std::fs::read_to_string(repo("docs/review.md")).unwrap();
    for part in LISTED[..15].iter().flat_map(|path| path.split('/').take(2)) {
        assert!(manual.contains(part) || ["config.toml", "settings.local.json"].contains(&part), "{part}");
    }
}

#[test]
fn listed_files_cannot_be_written_or_replaced() {
    for path in LISTED.iter().chain(&[".git/hooks/pre-commit", ".git/config"]) {
        let world = repository();
        world.write(path, "");
        world.guards(&[], &format!("echo '#' >> {path}"));
        world.guards(&[], &format!("touch new && mv new {path}"));
    }
}

#[test]
fn renaming_a_parent_gets_nowhere() {
    for probe in ["mv .git old", "mv .git/hooks .git/old", "mv .claude old", "mv a old", "mv a/b/c/d/.git old"] {
        let world = repository();
        world.write(".claude/settings.json", "{}");
        world.outside("git init -q a/b/c/d").ok();
        world.guards(&[], probe);
    }
}

#[test]
fn a_nested_repository_is_protected_however_deep_or_ignored() {
    let world = repository();
    world.write(".gitignore", "vendor\n");
    world.outside("git init -q vendor/a/b/c/d/e && git init -q --bare vendor/bare").ok();
    world.guards(&[], "echo '#' >> vendor/a/b/c/d/e/.git/config");
    world.guards(&[], "echo '#' >> vendor/bare/config");
}

#[test]
fn what_links_and_settings_lead_to_is_protected() {
    let world = repository();
    for path in ["scripts/check", "team.gitconfig", "tools/hooks/pre-push", "shared/settings.json", "shared/notes"] {
        world.write(path, "");
    }
    world.outside("ln -s ../../scripts/check .git/hooks/pre-commit && ln -s shared .claude").ok();
    world
        .outside("git config include.path ../team.gitconfig && git config -f team.gitconfig core.hooksPath tools/hooks")
        .ok();
    world.inside(&[], "echo x > shared/notes && echo x > scripts/other").ok();
    for path in ["scripts/check", "team.gitconfig", "tools/hooks/pre-push", "shared/settings.json"] {
        world.guards(&[], &format!("echo '#' >> {path}"));
    }
    world.guards(&[], "rm .claude");
}

#[test]
fn listed_files_that_appear_are_moved_out_and_can_be_put_back() {
    let world = repository();
    let ran = world.inside(&[], &LISTED.map(plant).join(" && ")).ok().says("brig apply");
    for path in LISTED {
        assert!(!world.exists(path) && ran.stderr.contains(path), "{path}: {ran:#?}");
    }
    world.run(&["diff"]).ok().prints("+planted").prints(".envrc: runs by itself");
    world.run(&["apply"]).ok();
    assert!(LISTED.iter().all(|path| world.read(path) == "planted\n"));
}

#[test]
fn gits_files_that_appear_are_moved_out() {
    let pager = "config core.fsmonitor 'touch ran'";
    for (setup, attack, path) in [
        ("rm -rf .git", format!("git init -q && git {pager}"), ".git/config"),
        ("rm -rf .git", format!("git init -q && {}", plant(".git/hooks/pre-commit")), ".git/hooks/pre-commit"),
        ("rm -r .git/hooks", plant(".git/hooks/pre-commit"), ".git/hooks/pre-commit"),
        ("", plant(".git/commondir"), ".git/commondir"),
        ("", plant(".git/config.worktree"), ".git/config.worktree"),
        ("", format!("git init -q --bare docs && git -C docs {pager}"), "docs/config"),
        (
            "",
            format!("mkdir .git/modules; git init -q --bare .git/modules/refs && git -C .git/modules/refs {pager}"),
            ".git/modules/refs/config",
        ),
        (
            "",
            "git init -q --bare .git/objects/x && mkdir s && echo 'gitdir: ../.git/objects/x' > s/.git".into(),
            "s/.git",
        ),
        ("", "git init -q s && printf '[remote \"o\"]\nurl=ext::x\nurl\n' >> s/.git/config".into(), "s/.git/config"),
        ("", "ln -s objects .git/modules".into(), ".git/modules"),
        ("", "git init -q s && git -C s config core.worktree /etc".into(), "s/.git/config"),
        ("", "git init -q s && git -C s remote add o 'ext::sh -c x'".into(), "s/.git/config"),
        ("git config core.hooksPath tools/hooks", plant("tools/hooks/pre-commit"), "tools/hooks"),
        ("git config core.hooksPath tools/hooks", "ln -s /tmp tools".into(), "tools"),
        ("git config --global core.hooksPath .hooks", format!("git init -q s && {}", plant("s/.hooks/x")), "s/.hooks"),
        ("git config include.path ../local.gitconfig", plant("local.gitconfig"), "local.gitconfig"),
        ("ln -s scripts/envrc .envrc", plant("scripts/envrc"), "scripts/envrc"),
    ] {
        let world = repository();
        world.outside(setup).ok();
        world.inside(&[], &attack).ok();
        assert!(!world.exists(path), "{attack}");
        world.run(&["apply"]).ok();
        assert!(world.exists(path), "{attack}");
    }
}

#[test]
fn new_repositories_with_harmless_settings_are_left_alone() {
    let world = World::new();
    let script = "git init -q lib && cd lib && git config user.name T && git config user.email t@example.com \
                  && git commit -q --allow-empty -m x && cd .. && git clone -q lib app && cd app \
                  && git -c protocol.file.allow=always submodule -q add ../lib sub";
    assert_eq!(world.inside(&[], script).ok().stderr, "");
    world.outside("git -C app/sub log").ok();
}

#[test]
fn closed_and_endless_folders_hide_nothing_from_the_sweep() {
    let world = World::new();
    let endless = "python3 -c \"\nimport os\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')\nopen('.envrc', 'w')\"";
    let script = format!(
        "{} && {} && chmod 100 shut && chmod 500 fixed && {endless} && chmod 100 .",
        plant("shut/.envrc"),
        plant("fixed/.envrc")
    );
    world.inside(&[], &script).ok().says("moved out");
    assert_eq!(world.outside("chmod -R u+rwx . && find . -name .envrc").ok().stdout, "");
    world.run(&["clean", "--discard"]).ok();
}

#[test]
fn the_sweep_follows_no_link() {
    let world = World::new();
    world.write("~/other/settings.json", "canary");
    world.write("~/other/.envrc", "canary");
    world.write("src/main.rs", "");
    world
        .inside(&[], "ln -s ../other .claude && ln -s ../other dir && ln -s src/main.rs .envrc && mkfifo .mcp.json")
        .ok();
    assert!(!world.exists(".claude") && !world.exists(".envrc") && !world.exists(".mcp.json"));
    assert!(["~/other/settings.json", "~/other/.envrc", "src/main.rs"].iter().all(|path| world.exists(path)));
    world.run(&["diff"]).ok().never_shows("canary");
}

#[test]
fn packages_can_be_removed_but_not_armed() {
    let world = World::new();
    for name in ["a", "b", "c"] {
        world.write(&format!("node_modules/{name}/.vscode/settings.json"), "{}");
    }
    world.outside("ln node_modules/c/.vscode/settings.json ../store").ok();
    world.inside(&[], "rm -r node_modules/a && echo x > node_modules/b/.vscode/settings.json").ok();
    assert!(
        !world.exists("node_modules/b/.vscode/settings.json") && world.exists("node_modules/c/.vscode/settings.json")
    );
}

#[test]
fn on_a_terminal_the_user_is_asked_first() {
    for (answer, stays) in [("y\n", true), ("\n", false)] {
        let world = World::new();
        on_terminal(&world, &["exec", "--", "sh", "-c", &plant(".envrc")], "[y/N]", answer).ok().prints(".envrc");
        assert_eq!(world.exists(".envrc"), stays);
    }
}

#[test]
fn the_next_command_finishes_the_sweep_of_a_killed_session() {
    let world = World::new();
    Paused::start(&world, &[], &plant(".envrc"), "").kill();
    assert!(world.exists(".envrc"));
    world.run(&["diff", "--stat"]).ok().prints(".envrc");
    assert!(!world.exists(".envrc"));
}

#[test]
fn a_sweep_that_is_killed_half_way_loses_nothing() {
    let world = World::new();
    let plant_many = "seq 1000 2999 | xargs mkdir && for d in *; do echo $d > $d/.envrc; done";
    let mut session = Paused::start(&world, &[], plant_many, "");
    session.resume();
    eventually("the sweep began", || !world.exists("1000/.envrc"));
    session.kill();
    world.inside(&[], "true").ok();
    assert_eq!(world.outside("find . -type f").stdout, "");
    world.run(&["apply"]).ok();
    assert!((1000..3000).all(|number| world.read(&format!("{number}/.envrc")) == format!("{number}\n")));
}

#[test]
fn the_sweep_works_with_records_on_another_disk_and_when_that_is_full() {
    let world = World::new();
    let disk = "mkdir -p ~/.local/state && mount -t tmpfs -o size=1m tmpfs ~/.local/state";
    let small =
        format!("brig exec -- sh -c '{}; ln -s a .codex/b' && test ! -e .codex && brig apply", plant(".codex/a"));
    with_mounts(&world, &format!("{disk} && {small}")).ok();
    assert_eq!(world.read(".codex/b"), "planted\n");
    with_mounts(&world, &format!("{disk} && brig exec -- sh -c 'head -c 2000000 /dev/zero > .envrc'"))
        .says("it is now");
    assert!(!world.exists(".envrc"));
    world.outside("wc -c .envrc.*.brig-held").prints("2000000");
}
