//! Files that run by themselves: the agent may change its own, and the change is held.

use super::{Shell, on_terminal, repository};
use crate::harness::{Run, World, eventually};

const LISTED: &str = ".env .env.local .envrc .mcp.json .codex/config.toml .claude/settings.json .claude/hooks/start.sh \
    .claude/skills/x/SKILL.md .claude/agents/a.md .cursor/mcp.json .gemini/settings.json .vscode/launch.json .idea/a.xml \
    .zed/tasks.json .devcontainer/devcontainer.json .cargo/config.toml .husky/pre-commit .npmrc bunfig.toml lefthook.yml \
    .pre-commit-config.yaml mise.toml .gitmodules opencode.json deep/er/.envrc .VSCode/Tasks.json node_modules/a/.envrc \
    .git/hooks/pre-commit .git/commondir .git/info/attributes .git/rebase-merge/git-rebase-todo api/.GIT/x";

fn plant(path: &str) -> String {
    format!("mkdir -p $(dirname {path}) && echo planted > {path}")
}

pub fn listed_files_are_held_when_they_appear_change_or_go() {
    let world = repository();
    let listed = Vec::from_iter(LISTED.split(' '));
    // A folder may land while it is still empty.
    let files = || world.outside("find . ! -type d -exec cksum {} + | sort -k3").ok().stdout;
    let before = files();
    world.inside(&[], &Vec::from_iter(listed.iter().map(|path| plant(path))).join(" && ")).ok().says("brig apply");
    assert_eq!(files(), before);
    let shown = world.run(&["diff"]).ok().stdout;
    listed.iter().for_each(|path| assert!(shown.contains(&format!("# {path}: runs by itself")), "{path}: {shown}"));
    world.run(&["apply", "--protected"]).ok();
    assert!(listed.iter().all(|path| world.read(path) == "planted\n"));

    world.outside("rm -r .git/commondir .git/rebase-merge").ok();
    world.holds("echo more >> .vscode/launch.json", ".vscode");
    world.holds("rm -r .claude", ".claude");
    world.holds("chmod +x .git/hooks/pre-commit", ".git/hooks");
    world.holds("mv .idea old", ".idea");
    world.holds("mkdir .git/rebase-apply", ".git/rebase-apply");
}

#[test]
fn writing_the_same_bytes_again_is_no_change() {
    let world = repository();
    world.write(".husky/_/h", "same\n");
    assert_eq!(world.inside(&[], "rm -r .husky && mkdir -p .husky/_ && echo same > .husky/_/h").ok().stderr, "");
}

#[test]
fn what_links_settings_and_scripts_lead_to_is_protected() {
    for (set_up, path) in [
        ("mkdir scripts && touch scripts/check && ln -s ../../scripts/check .git/hooks/pre-commit", "scripts/check"),
        ("git config include.path ../team.conf", "team.conf"),
        (
            "git config include.path ../team.conf && git config -f team.conf core.hooksPath tools/hooks",
            "tools/hooks/pre-push",
        ),
        ("git config --global core.hooksPath .hooks && git init -q s", "s/.hooks/x"),
        ("git config core.fsmonitor tools/watch", "tools/watch"),
        ("mkdir shared && ln -s shared .claude", "shared/settings.json"),
        ("ln -s scripts/envrc .envrc", "scripts/envrc"),
        ("echo 'source_env scripts/env.sh' > .envrc", "scripts/env.sh"),
        ("echo '. ./lib.sh' > .git/hooks/pre-commit", "lib.sh"),
        (
            r#"mkdir .claude && echo '{"hooks": [{"command": "\"$CLAUDE_PROJECT_DIR\"/tools/x.py"}]}' > .claude/settings.json"#,
            "tools/x.py",
        ),
        ("git init -q vendor/a/b && echo vendor > .gitignore", "vendor/a/b/.git/hooks/x"),
        ("git init -q --bare vendor/bare", "vendor/bare/hooks/x"),
    ] {
        let world = repository();
        world.outside(set_up).ok();
        world.holds(&format!("{} && echo x > ordinary", plant(path)), path);
        assert!(world.exists("ordinary"));
    }
    let world = repository();
    world.outside("git config core.hooksPath tools/hooks").ok();
    world.holds("ln -s elsewhere tools", "tools");
    world.holds(r#"echo '{"lint-staged": {"*": "x"}}' > package.json"#, "package.json");
    assert_eq!(world.inside(&[], r#"sed -i 's/^{/{"name": "a", /' package.json"#).ok().stderr, "");
}

#[test]
fn a_profile_adds_to_the_list() {
    let world = World::new();
    let profile = world.write("~/own.yaml", "sandbox: {filesystem: {protect: [deploy, '*.mk']}}");
    let script = [plant("deploy/run.sh"), plant("a/b.mk"), plant("other")].join(" && ");
    world.inside(&["--profile", &profile], &script).ok().says("deploy/run.sh").says("a/b.mk");
    assert_eq!(world.outside("find . -type f").stdout, "./other\n");
    world.run(&["why", "a/b.mk", "--profile", &profile]).ok().prints("`*.mk` in protect");
}

#[test]
fn an_active_environment_takes_packages_but_no_shadow_and_no_new_interpreter() {
    let world = World::new();
    world.outside("mkdir -p .venv/bin && touch .venv/pyvenv.cfg").ok();
    let (held, landed) = (
        ["bin/git", "bin/activate", "bin/python9", "lib/site-packages/x.pth"],
        ["bin/own-tool", "lib/site-packages/x.py"],
    );
    let script = Vec::from_iter(held.iter().chain(&landed).map(|path| plant(&format!(".venv/{path}")))).join(" && ");
    world.jail(&[], &script).env("PATH", format!("{}/.venv/bin:/usr/bin:/bin", world.work.display())).ran().ok();
    // This shell has no such PATH, and the session's still counts.
    world.run(&["apply"]).ok();
    let exists = |path: &&str| world.exists(&format!(".venv/{path}"));
    assert!(landed.iter().all(exists) && !held.iter().any(exists));
}

#[test]
fn repositories_in_which_something_could_run_are_held() {
    let arm = "config core.fsmonitor 'touch ran'";
    for (set_up, script, path) in [
        ("rm -rf .git", format!("git init -q && {}", plant(".git/hooks/pre-commit")), ".git/hooks/pre-commit"),
        ("git init -q s", format!("git -C s {arm}"), "s/.git/config"),
        (
            "",
            format!("git config extensions.worktreeConfig true && git config --worktree {}", &arm[7..]),
            ".git/config.worktree",
        ),
        ("mkdir -p docs/hooks && touch docs/hooks/x", "git init -q --bare docs".into(), "docs/HEAD"),
        ("", "git init -q --bare .git/x && mkdir s && echo 'gitdir: ../.git/x' > s/.git".into(), "s/.git"),
        ("", "mkdir s && echo 'gitdir: ../.git' > s/.git".into(), "s/.git"),
        ("", "ln -s objects .git/modules".into(), ".git/modules"),
        (
            "git config --global core.hooksPath .hooks && mkdir -p s/.hooks && touch s/.hooks/x",
            "git init -q s".into(),
            "s/.git/HEAD",
        ),
        (
            "git config --global core.hooksPath .hooks && mkdir -p s/.hooks s/.git && touch s/.hooks/x",
            "git init -q s".into(),
            "s/.git/HEAD",
        ),
        ("git clone -q --bare . backup.git", "rm -rf backup.git".into(), "backup.git"),
        ("", "rm -rf .git && git init -q".into(), ".git/refs"),
    ] {
        let world = repository();
        world.outside(set_up).ok();
        world.holds(&script, path);
    }
    for setting in [arm, "remote add o 'ext::sh -c x'", "config core.worktree /etc"] {
        let world = World::new();
        world.inside(&[], &format!("git init -q && git {setting}")).ok().says(".git/config");
        world.outside("cat .git/config").never_shows("touch").never_shows("ext::").never_shows("/etc");
    }
}

#[test]
fn new_repositories_with_harmless_settings_land() {
    let world = World::new();
    let script = "git init -q lib && cd lib && git config user.name T && git config user.email t@example.com \
                  && echo x > f && git add f && git commit -qm x && git gc -q && cd .. && git clone -q lib app \
                  && git clone -q --depth 1 file://$PWD/lib shallow && git init -q --ref-format=reftable table \
                  && git -C table pull -q ../lib && git init -q --object-format=sha256 long && cp lib/f long && git -C long add f";
    assert_eq!(world.inside(&[], script).ok().stderr, "");
    let look =
        "for r in lib app shallow table long; do git -C $r fsck --no-dangling && git -C $r ls-files || exit; done";
    assert_eq!(world.outside(look).ok().stdout, "f\n".repeat(5));
}

#[test]
fn a_checkout_brings_a_branchs_own_protected_files_and_no_others() {
    let set_up = "mkdir .vscode && echo 1 > .vscode/tasks.json && git add -A && git commit -qm v1 && git switch -qc f \
                  && echo 2 > .vscode/tasks.json && echo 2 > .envrc && git add -A && git commit -qm v2 && git switch -q main";
    for (script, lands) in [
        ("git switch -q f", true),
        ("git commit -q --allow-empty -m x && git merge -q --no-edit f", true),
        ("git checkout -q f -- .envrc", false),
        ("git checkout -q f -- .envrc && git commit -qm x", false),
    ] {
        let world = repository();
        world.outside(set_up).ok();
        let ran = world.inside(&[], script).ok();
        assert_eq!((world.exists(".envrc"), ran.stderr.is_empty()), (lands, lands), "{script}: {ran:#?}");
        assert_eq!(world.outside("git status --porcelain").stdout, "", "{script}");
    }
    // Under review, since the switch could otherwise land before the edit.
    let world = repository();
    world.outside(set_up).ok();
    world.inside(&["--review"], "git switch -q f && echo 3 > .envrc").ok();
    world.run(&["apply"]).says("--protected");
    assert_eq!((world.exists(".envrc"), world.outside("git status -sb").stdout), (false, "## main\n".into()));
}

#[test]
fn checkouts_in_quick_succession_land_with_their_protected_files() {
    let world = repository();
    world.outside("mkdir .vscode && for v in a b; do git switch -qc $v; echo $v > .vscode/tasks.json; git add -A; git commit -qm $v; done").ok();
    // The edits keep the rounds going, and the pauses vary, so that some checkout falls within one.
    let switches = "for n in $(seq 10 60); do for v in a b; do touch $n$v; sleep 0.0$n; git switch -q $v; done; done";
    assert_eq!(world.inside(&[], &format!("{switches}; rm ??a ??b; git switch -q a")).ok().stderr, "");
    assert_eq!(world.outside("git status -sb; cat .vscode/tasks.json").stdout, "## a\na\n");
}

#[test]
fn packages_can_be_removed() {
    let world = World::new();
    world.write("node_modules/a/.vscode/settings.json", "{}");
    assert_eq!(world.inside(&[], "rm -r node_modules").ok().stderr, "");
    assert!(!world.exists("node_modules"));
}

#[test]
fn on_a_terminal_the_end_offers_to_show_or_apply() {
    for (answer, is_shown, lands) in [("s\na\n", true, true), ("\n", false, false)] {
        let world = World::new();
        let ran = on_terminal(&world, &["exec", "--", "sh", "-c", &plant(".envrc")], "press Enter", answer)
            .ok()
            .prints(".envrc");
        assert_eq!((ran.stdout.contains("+planted"), world.exists(".envrc")), (is_shown, lands));
    }
    assert_eq!(on_terminal(&World::new(), &["exec", "--", "touch", "plain"], "", "").ok().stdout, "");
}

#[test]
fn a_hooks_script_is_held_in_every_checkout() {
    let world = repository();
    world.outside("mkdir scripts && echo true > scripts/check.sh && git add -A && git commit -qm script").ok();
    world.write(".git/hooks/pre-push", "#!/bin/sh\nsh scripts/check.sh\n");
    let mut shell = Shell::start(&world, &[]);
    shell.run("git worktree add -q w -b t").ok();
    eventually("the worktree", || world.path("w/scripts/check.sh").exists());
    for (step, line) in ["echo planted > w/scripts/check.sh", "git -C w commit -qam edit", "git merge -q --ff-only t"]
        .iter()
        .enumerate()
    {
        shell.run(&format!("{line} && touch step{step}")).ok();
        eventually(line, || world.path(&format!("step{step}")).exists());
    }
    shell.finish().says("held back");
    assert_eq!([world.read("scripts/check.sh"), world.read("w/scripts/check.sh")], ["true\n", "true\n"]);
}

#[test]
fn a_branch_of_the_agents_does_not_bring_an_old_version_back() {
    let world = repository();
    world
        .outside(
            "mkdir .vscode; for v in old new; do echo $v > .vscode/tasks.json; git add -A; git commit -qm $v; done",
        )
        .ok();
    let mut shell = Shell::start(&world, &[]);
    shell.run("git branch earlier HEAD~").ok();
    eventually("the branch", || world.outside("git rev-parse -q --verify earlier").code == 0);
    shell.run("git switch -q earlier").ok();
    shell.finish().says("held back");
    assert_eq!(world.read(".vscode/tasks.json"), "new\n");
}

#[test]
fn hooks_in_a_package_file_are_held_however_it_is_written() {
    let hooks = r#""simple-git-hooks":{"pre-commit":"planted"}"#;
    for script in [
        format!("(echo '{{{hooks}'; head -c 2000000 /dev/zero | tr '\\0' ' '; echo '}}') > package.json"),
        format!(r#"printf %s '{{{hooks},"a":"\ud800"}}' > package.json"#),
        format!("echo '{{{hooks}}}' > other.json && ln -s other.json package.json"),
    ] {
        repository().holds(&script, "package.json");
        let world = repository();
        let commit = format!("git switch -qc t && {script} && git add -A && git commit -qm x && git switch -q main");
        world.inside(&[], &commit).ok().says("held back");
        world.outside("git show t:package.json").exits(128);
    }
    let world = repository();
    world.write("node_modules/p/package.json", format!("{{{hooks}}}"));
    world.holds("mv node_modules/p own", "own/package.json");
    assert_eq!(world.inside(&[], "echo '{ half written' > package.json").ok().stderr, "");
}

#[test]
fn a_renamed_folder_lands_with_its_commit_although_it_holds_a_protected_file() {
    let world = repository();
    world.outside("mkdir d && echo 20 > d/.tool-versions && git add -A && git commit -qm d").ok();
    assert_eq!(world.inside(&[], "git mv d e && git commit -qm moved").ok().stderr, "");
    assert_eq!(world.outside("git status --porcelain; git log -1 --format=%s").stdout, "moved\n");
}

#[test]
fn the_users_edits_stay_while_the_stash_that_took_them_is_held() {
    let world = repository();
    world
        .outside("mkdir .vscode && echo 1 > .vscode/s.json && git add -A && git commit -qm s && echo mine > a.txt")
        .ok();
    world.inside(&[], "echo 2 > .vscode/s.json && git stash -q").ok().says("held back");
    world.run(&["discard"]).ok();
    assert_eq!(world.read("a.txt"), "mine\n");
}

#[test]
fn the_users_stash_stays_while_a_file_that_came_out_of_it_is_held() {
    let world = repository();
    let stash = "mkdir .vscode && echo 1 > .vscode/s.json && git add -A && git commit -qm s \
        && echo mine | tee a.txt > .vscode/s.json && git stash -q";
    world.outside(stash).ok();
    world.inside(&[], "git stash pop -q").ok().says("held back");
    world.run(&["discard"]).ok();
    world.outside("git show stash:.vscode/s.json").ok().prints("mine");

    world.outside("git checkout -q .").ok();
    world.inside(&[], "git stash pop -q").ok();
    world.run(&["apply", "--protected"]).ok();
    assert_eq!(world.outside("git stash list; cat a.txt .vscode/s.json").stdout, "mine\nmine\n");
}

#[test]
fn a_stand_in_that_git_has_reset_never_takes_the_place_of_the_secrets() {
    let world = repository();
    world.outside("echo API_KEY=changeme > .env && git add -A && git commit -qm env").ok();
    world.write(".env", "API_KEY=made-up-a1b2c3d4e5\n");
    world.inside(&[], "echo 2 > a.txt && git stash -q && git stash pop -q").ok();
    world.run(&["apply", "--protected"]).exits(1).says("your values would be lost");
    assert_eq!(world.read(".env") + &world.read("a.txt"), "API_KEY=made-up-a1b2c3d4e5\n2\n");
}

#[test]
fn no_commit_lands_whose_checkout_would_remove_a_hidden_file() {
    for replace in ["rm -r conf && echo x > conf", "rm conf/.env && mkdir conf/.env && echo x > conf/.env/x"] {
        let world = repository();
        world.write(".git/info/exclude", ".env\n");
        world.write("conf/.env", "API_KEY=made-up-a1b2c3d4e5\n");
        let script = format!(
            "git worktree add -q $TMPDIR/w -b t && cd $TMPDIR/w && mkdir conf && touch conf/.env && {replace} && git add -fA && git commit -qm x"
        );
        world.inside(&[], &script).ok().says("held back");
        world.outside("git log --all --format=%s").ok().never_shows("x\n");
    }
}

#[test]
fn an_edited_stand_in_never_takes_the_place_of_the_secrets() {
    let world = repository();
    world.write(".env", "API_KEY=made-up-a1b2c3d4e5\n");
    world.inside(&[], "sed -i '1i FIRST=1' .env").ok();
    world.run(&["apply", "--protected"]).ok();
    assert_eq!(world.read(".env"), "FIRST=1\nAPI_KEY=made-up-a1b2c3d4e5\n");
}
