//! `--branch`: the checkout that the jail gets, and how the branch lands.

use std::process::Stdio;

use super::{Shell, repository};
use crate::harness::mock::bash;
use crate::harness::{Ran, World, eventually};

pub const TOPIC: [&str; 2] = ["--branch", "topic"];

/// The user's files, HEAD and index.
pub fn checkout(world: &World) -> String {
    let look =
        "find . -name .git -prune -o -type f -exec cksum {} + | sort; git status --porcelain -b; git ls-files -s";
    world.outside(look).ok().stdout
}

pub fn log(world: &World, branch: &str) -> String {
    world.outside(&format!("git log --format=%s {branch} --")).ok().stdout
}

#[test]
fn the_jail_has_the_branch_with_the_ignored_files_and_none_of_the_users_work() {
    let world = repository();
    let set_up = "echo deps > .gitignore && mkdir swap && touch swap/in && git add -A && git commit -qm ignore \
        && git switch -qc topic && git rm -qr swap && ln -s a.txt swap && echo topic > a.txt && mkdir new \
        && echo x > new/run && chmod +x new/run && git add -A && git commit -qm topic && git switch -q main \
        && mkdir deps old && echo dep > deps/d && echo main > old/f && git add -A && git commit -qm main \
        && echo dirty > a.txt && echo staged > staged && git add staged && touch untracked && git init -q nested";
    world.outside(set_up).ok();
    let before = checkout(&world);
    let script =
        "pwd; git status --porcelain -b; ls; cat swap deps/d; test -x new/run && echo 2 > a.txt && git commit -qam two";
    let ran = world.inside(&TOPIC, script).ok();
    assert_eq!(ran.stdout, format!("{}\n## topic\na.txt\ndeps\nnew\nswap\ntopic\ndep\n", world.work.display()));
    assert_eq!((ran.stderr, log(&world, "topic")), (String::new(), "two\ntopic\nignore\nfirst\n".into()));
    assert_eq!(checkout(&world), before);

    // The copy that was kept serves an ordinary session as before.
    let look = "git status --porcelain -b; cat a.txt old/f; ls . swap; git -C nested status -sb";
    assert_eq!(world.inside(&[], look).ok().never_shows("brig:").stdout, world.outside(look).stdout);
    assert_eq!(checkout(&world), before);
}

#[test]
fn a_new_branch_starts_at_head_or_at_the_remotes_and_undo_takes_it_back() {
    let world = repository();
    world.outside("git commit -q --allow-empty -m second && git update-ref refs/remotes/origin/old HEAD~").ok();
    world.inside(&["--branch", "old"], "true").ok();
    world.inside(&["--branch", "fix/a"], "git commit -q --allow-empty -m third").ok();
    world.inside(&["--branch", "fix/a"], "git commit -q --allow-empty -m fourth").ok();
    assert_eq!(log(&world, "old") + &log(&world, "fix/a"), "first\nfourth\nthird\nsecond\nfirst\n");
    world.run(&["undo"]).ok().says("refs/heads/fix/a was at");
    assert_eq!(log(&world, "fix/a"), "third\nsecond\nfirst\n");
    world.run(&["undo"]).ok();
    world.outside("git branch").ok().never_shows("fix/a");
}

#[test]
fn commits_land_as_they_are_made_and_nothing_is_refreshed() {
    let world = repository();
    let mut shell = Shell::start(&world, &TOPIC);
    world.outside("echo mine > a.txt && git commit -qam mine").ok();
    for name in ["b", "c"] {
        shell.run(&format!("touch {name} && git add {name} && git commit -qm {name}")).ok();
        eventually("it lands", || world.outside("git log -1 --format=%s topic").stdout.trim() == name);
    }
    assert_eq!(shell.run("cat a.txt; git log --format=%s main").stdout, "one\nfirst\n");
    world.inside(&TOPIC, "true").exits(125).says("is working on the branch topic");
    world.run(&["undo"]).exits(1).says("once it has ended");
    shell.finish().ok().never_shows("brig:");
    assert!(!world.exists("b"));
}

#[test]
fn a_branch_that_the_user_moves_or_checks_out_meanwhile_is_left_alone() {
    for users in ["git switch -q topic", "git branch -f topic $(git commit-tree -p topic -m mine topic:)"] {
        let world = repository();
        world.outside("git branch topic").ok();
        let mut shell = Shell::start(&world, &TOPIC);
        world.outside(users).ok();
        let before = (checkout(&world), log(&world, "topic"));
        shell.run("touch b && git add b && git commit -qm agents").ok();
        shell.finish().ok().says("git merge refs/brig/").never_shows("held");
        assert_eq!((checkout(&world), log(&world, "topic")), before);
        assert!(log(&world, "--glob=refs/brig").starts_with("agents\n"));
    }
}

#[test]
fn what_cannot_work_is_refused() {
    let world = repository();
    world.outside("git branch a/b && git worktree add -q ../other").ok();
    let refused = |name: &str| world.inside(&[&format!("--branch={name}")], "echo ran").exits(125).never_shows("ran\n");
    for name in
        ["", "-f", "a..b", "a b", "x.lock", "HEAD", "@", "refs/heads/x", "../x", "x/", "a\x1b[2J", &"x".repeat(300)]
    {
        refused(name).says("cannot be a branch's name").never_shows("\x1b");
    }
    refused("main").says("is checked out in");
    refused("other").says("/other; switch away");
    refused("a").says("cannot have both");
    refused("a/b/c").says("cannot have both");
    world.inside(&["--branch", "x", "--allow-write", "."], "true").exits(125).says("needs a copy");
    world.outside("git switch -q --orphan empty").ok();
    refused("x").says("has none yet");
}

#[test]
fn a_commit_of_a_protected_file_waits_and_applying_it_spares_the_checkout() {
    let world = repository();
    let before = checkout(&world);
    world
        .inside(&TOPIC, "echo run > .envrc && git add -A && git commit -qm env && touch rest")
        .ok()
        .says(".envrc  (runs by itself");
    world.inside(&TOPIC, "git commit -q --allow-empty -m more").ok().says("--protected");
    world.run(&["apply"]).exits(1);
    world.outside("git log --all").ok().never_shows("env");
    world.run(&["apply", "--protected"]).exits(1);
    assert_eq!((log(&world, "topic"), checkout(&world)), ("more\nenv\nfirst\n".into(), before));
    world.inside(&TOPIC, "git status --porcelain").ok().prints("?? rest");
}

#[test]
fn a_review_holds_the_branch_in_later_sessions_too() {
    let world = repository();
    world
        .inside(&["--branch", "topic", "--review"], "echo new > b && git add b && git commit -qm b")
        .ok()
        .says("held for review");
    world.inside(&TOPIC, "cat b && git commit -q --allow-empty -m c").ok().prints("new").says("under review");
    world.outside("git branch").ok().never_shows("topic");
    world.run(&["diff"]).ok().prints("+new");
    world.run(&["apply"]).ok();
    assert!(log(&world, "topic") == "c\nb\nfirst\n" && !world.exists("b"));
}

#[test]
fn secrets_and_rules_hold() {
    let world = repository();
    let set_up = "git switch -qc topic && echo canary > a.csv && git add -A && git commit -qm csv && git switch -q main \
                  && echo KEY=canary > .env && echo mine > notes";
    world.outside(set_up).ok();
    let flags = ["--branch", "topic", "--deny-read", "*.csv", "--deny-write", "notes", "--deny-write", "absent"];
    let script = "cat .env a.csv; echo x > notes || git add -A ':!notes' && git commit -q --allow-empty -m all";
    world.inside(&flags, script).ok().prints("KEY=").never_shows("canary").never_shows("held");
    assert_eq!(world.outside("git ls-tree --name-only topic").stdout, "a.csv\na.txt\n");
    world.inside(&TOPIC, "git add -f .env && git commit -qm env").ok().says("never lands");
    assert_eq!(log(&world, "topic"), "all\ncsv\nfirst\n");
}

#[test]
fn lfs_files_and_line_ends_are_checked_out_as_git_would() {
    let world = repository();
    let set_up = "git lfs install && git switch -qc topic && git lfs track '*.bin' && echo '*.bat eol=crlf' >> .gitattributes \
                  && echo large > a.bin && echo line > a.bat && git add -A && git commit -qm both && git switch -q main";
    world.outside(set_up).ok();
    let script =
        "cat a.bin a.bat; git status --porcelain; seq 400000 | tee b.bin > b.big && git add -A && git commit -qm b";
    assert_eq!(world.inside(&TOPIC, script).ok().never_shows("brig:").stdout, "large\nline\r\n");
    world
        .outside("git show topic:b.bin && git switch -q topic && tail -1 b.bin")
        .ok()
        .prints("oid sha256")
        .prints("400000");
}

#[test]
fn it_works_in_any_layout_and_in_the_middle_of_a_merge() {
    for (set_up, folder) in [
        ("git worktree add -q ../linked", "../linked"),
        ("mkdir api && touch api/f && git add api && git commit -qm api", "api"),
        ("rm -r .git/logs && git refs migrate --ref-format=reftable", "."),
        (
            "mkdir far && touch far/f && git add far && git commit -qm far && git sparse-checkout set --sparse-index near",
            ".",
        ),
        ("git clone -q . ../lib && git submodule add -q ../lib && git commit -qm lib", "."),
        (
            "git switch -qc x && echo x > a.txt && git commit -qam x && git switch -q main && echo y > a.txt \
          && git commit -qam y && ! git merge x",
            ".",
        ),
    ] {
        let world = repository();
        world.outside(set_up).ok();
        let before = checkout(&world);
        let mut jail = world.jail(&TOPIC, "git status --porcelain && touch new && git add -A && git commit -qm new");
        let ran = Ran::from(jail.current_dir(world.path(folder)).output().unwrap()).ok();
        assert_eq!(ran.stdout + &ran.stderr, "", "{set_up}");
        assert_eq!(world.outside("git diff --shortstat HEAD topic").stdout.split(',').next(), Some(" 1 file changed"));
        assert_eq!(checkout(&world), before, "{set_up}");
    }
}

#[test]
fn five_agents_on_five_branches_all_land_while_the_user_edits_and_commits() {
    let world = repository();
    let step = |name: &str| bash(&format!("git branch --show-current >> a.txt && git commit -qam {name}"));
    let script = crate::session::script(&world, &["one", "two", "three"].map(step));
    let branches = ["a", "b", "c", "d", "e"];
    let mut agents = branches.map(|branch| {
        let mut agent = world.brig(&["default", ".", "--branch", branch, "-p", "go", "--script", &script]);
        agent.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    });
    let mut commits = 0;
    while agents.iter_mut().any(|agent| agent.try_wait().unwrap().is_none()) {
        commits += 1;
        world.outside(&format!("echo {commits} > mine && git add mine && git commit -qm mine && sleep 0.05")).ok();
    }
    for (agent, branch) in agents.into_iter().zip(branches) {
        Ran::from(agent.wait_with_output().unwrap()).ok().never_shows("held");
        assert!(log(&world, branch).starts_with("three\ntwo\none\n"));
        let shown = world.outside(&format!("git show {branch}:a.txt")).stdout;
        assert_eq!(shown, format!("one\n{}", format!("{branch}\n").repeat(3)));
    }
    assert_eq!(log(&world, "main"), "mine\n".repeat(commits) + "first\n");
    assert_eq!(
        world.outside("git fsck --no-dangling && git status --porcelain -b; cat a.txt").stdout,
        "## main\none\n"
    );
}
