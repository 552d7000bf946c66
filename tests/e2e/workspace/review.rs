//! `--review`, and `brig diff`, `apply`, `discard` and `clean`.

use std::process::Stdio;

use super::{Paused, REVIEW, Shell, on_terminal, repository, snapshot, with_mounts};
use crate::harness::{Run, World, is_root};

pub const COMMIT: &str = "echo two >> a.txt && git commit -qam second";

pub fn project() -> World {
    let world = World::new();
    for name in ["edit", "delete", "rename", "mode", "dir/a", "dir/sub/b"] {
        world.write(name, format!("{name}\nsecond\n"));
    }
    world
}

pub fn the_folder_is_untouched_and_the_diff_lists_everything() {
    let world = project();
    let before = snapshot(&world);
    let script = "echo more >> edit; rm delete; mv rename moved; chmod +x mode; rm -r dir; ln -s edit link; \
                  printf '\\0\\1' > blob; mkdir empty; echo x > .envrc";
    let session = Paused::start(&world, &["--review", "--deny-write", "absent/x"], script, "! touch absent/x/y");
    assert_eq!(snapshot(&world), before);
    world.run(&["diff"]).ok().prints("+more");
    session.finish().ok().says("brig diff");
    assert_eq!(snapshot(&world), before);
    let expected = "\
added    .envrc  +1 -0  ! runs by itself
added    blob  binary
deleted  delete  +0 -2
deleted  dir/a  +0 -2
deleted  dir/sub/b  +0 -2
changed  edit  +1 -0
added    link  +1 -0  link
changed  mode  +0 -0  mode 755
renamed  rename -> moved
folder   empty  added
10 changed files
";
    assert_eq!(world.run(&["diff", "--stat"]).ok().stdout, expected);
    world.run(&["discard"]).ok();
    assert_eq!(snapshot(&world), before);
    world.run(&["diff"]).exits(1).says("no session holds changes");
}

#[test]
fn git_can_apply_the_patch() {
    let script = "printf 'a\\r\\n\\351\\rb' > edit; rm delete; mv rename 'new name'; chmod +x mode; : > empty; \
                  rm dir/a; ln -s sub dir/a; echo x > 'é \"q\"'; echo y > \"$(printf 'a\\nb')\"";
    let (world, direct) = (project(), project());
    direct.outside(script).ok();
    world.inside(&REVIEW, script).ok();
    std::fs::write(world.path("~/patch"), world.brig(&["diff"]).output().unwrap().stdout).unwrap();
    world.outside("git apply ~/patch").ok();
    assert_eq!(snapshot(&world), snapshot(&direct));
}

#[test]
fn a_session_that_only_looks_holds_nothing() {
    let world = repository();
    world.inside(&REVIEW, "touch a.txt && git status && git log").ok().says("nothing to review");
    world.run(&["apply"]).exits(1);
}

#[test]
fn commits_land_although_the_user_ran_git_status() {
    let world = repository();
    let session = Paused::start(&world, &REVIEW, &format!("git switch -qc topic && {COMMIT} && git gc -q"), "");
    world.outside("touch b && git add b && git rm -qf b && git status").ok();
    session.finish().ok();
    world.outside("git status && git log -1 --format=%s").prints("first");
    world.run(&["diff"]).ok().prints("ref: refs/heads/topic").prints("+two");
    world.run(&["apply"]).ok();
    assert_eq!(
        world.outside("git fsck --no-dangling && git status --porcelain && git log -1 --format=%s topic").stdout,
        "second\n"
    );
}

#[test]
fn commits_from_a_linked_worktree_are_held_and_land() {
    let world = repository();
    world.outside("git worktree add -q ../tree").ok();
    let before = snapshot(&world);
    world.jail(&REVIEW, COMMIT).current_dir(world.path("~/tree")).ran().ok();
    assert_eq!(snapshot(&world), before);
    world.brig(&["apply"]).current_dir(world.path("~/tree")).ran().ok();
    assert_eq!(world.outside("cd ../tree && git status --porcelain && git log -1 --format=%s").stdout, "second\n");
}

#[test]
fn the_users_own_commit_is_never_lost() {
    for after in ["true", "git gc -q"] {
        let world = repository();
        let session = Paused::start(&world, &REVIEW, COMMIT, "git rev-parse HEAD");
        world.outside(&format!("git commit -q --allow-empty -m mine && {after}")).ok();
        let theirs = session.finish().ok().stdout;
        world.run(&["apply"]).exits(1).says(theirs.trim());
        world.outside("git log -1 --format=%s").prints("mine");
        world.outside(&format!("git log -1 --format=%s {theirs}")).prints("second");
    }
}

#[test]
fn what_runs_by_itself_lands_only_when_asked_for() {
    let world = repository();
    let script = "echo x > .git/hooks/pre-commit; git remote add origin https://example.com/r; echo x > .mcp.json; echo two > a.txt";
    world.inside(&REVIEW, script).ok();
    world
        .run(&["diff"])
        .ok()
        .prints("# .git/hooks/pre-commit: runs by itself")
        .prints("remote.origin.url = https://example.com/r");
    world.run(&["apply"]).ok().says("--protected");
    assert_eq!(world.read("a.txt"), "two\n");
    assert!(!world.exists(".mcp.json") && !world.exists(".git/hooks/pre-commit"));
    world.run(&["apply", ".mcp.json"]).ok();
    assert!(world.exists(".mcp.json") && !world.read(".git/config").contains("origin"));
    world.run(&["apply", "--protected"]).ok();
    assert!(world.exists(".git/hooks/pre-commit"));
}

#[test]
fn new_repositories_worktrees_and_branches_land_unasked() {
    let world = repository();
    let script = "git worktree add -q tree && git init -q new \
                  && git branch config && git branch hooks/x";
    world.inside(&REVIEW, script).ok();
    world.run(&["apply"]).ok().never_shows("left");
    world.outside("git -C tree status && git -C new fsck && git rev-parse config hooks/x").ok();
}

#[test]
fn packed_refs_are_shown_by_what_moved() {
    let world = repository();
    world.outside("git branch same && git branch packed && git gc -q && git branch gone && git branch loose").ok();
    let script = format!("git switch -qc topic && {COMMIT} && git branch -qD gone packed && git gc -q");
    let id = world.inside(&REVIEW, &format!("{script} && git rev-parse HEAD")).ok().stdout;
    let stat = world.run(&["diff", "--stat"]).ok().stdout;
    let refs = Vec::from_iter(stat.lines().filter_map(|line| line.strip_prefix("git      .git/refs/heads/")));
    assert_eq!(refs, ["gone  deleted", "packed  deleted", &format!("topic  {}", id.trim())]);
}

#[test]
fn a_packed_ref_outside_refs_does_not_cross() {
    let world = repository();
    let script = "echo \"$(git rev-parse HEAD) ODD_HEAD\" >> .git/packed-refs && git rev-parse --verify ODD_HEAD";
    world.inside(&REVIEW, script).ok().says("nothing to review");
    world.outside("git rev-parse --verify ODD_HEAD").exits(128);
}

#[test]
fn a_branch_that_is_applied_alone_brings_its_commits() {
    let world = repository();
    world.inside(&REVIEW, &format!("git switch -qc topic && {COMMIT}")).ok();
    world.run(&["apply", ".git/refs/heads/topic"]).ok();
    world.outside("git fsck && git show topic").ok().prints("+two");
    assert_eq!(world.outside("git status --porcelain && git log --format=%s").stdout, "first\n");
}

#[test]
fn a_flag_after_the_command_is_refused() {
    let world = project();
    for flag in ["--review", "--deny-write=edit", "--print"] {
        world.run(&["exec", "sh", "-c", "rm edit", flag]).exits(125).says("Put brig's flags first");
    }
    assert!(world.exists("edit"));
    world.run(&["exec", "--", "echo", "--review"]).ok().prints("--review");
    world.run(&["exec", "echo", "--other"]).ok().prints("--other");
    world.run(&["exec", "ls -l"]).exits(127).says("sh -c");
}

#[test]
fn history_is_not_destroyed_unasked() {
    for script in
        ["rm -rf .git", "rm -rf .git/objects/??", "for f in .git/objects/??/*; do rm -f $f; echo x > $f; done"]
    {
        let world = repository();
        world.inside(&REVIEW, &format!("{script}; touch b")).ok();
        world.run(&["apply"]).ok();
        world.outside("git fsck && git log").ok();
    }
}

#[test]
fn apply_takes_paths_from_the_current_folder_and_a_session_by_id() {
    let world = project();
    let ran = world.inside(&REVIEW, "echo new > edit; mkdir -p dir/x/y; touch dir/x/y/z dir/x/other").ok();
    let id = ran.stderr.split_whitespace().last().unwrap();
    world.inside(&REVIEW, "touch later").ok();
    world.run(&["diff", id, "edit"]).ok().prints("+new").never_shows("x/y/z");
    world.run(&["discard", id, "dir/x/other"]).ok();
    world.run(&["apply", "0000dead"]).exits(1).says("no session starts with");
    world.run(&["apply", "-s", id, "typo"]).exits(1).says("changed nothing at");
    world.brig(&["apply", "-s", &id[..5], "x/y"]).current_dir(world.path("dir")).ran().ok();
    assert!(world.exists("dir/x/y/z") && !world.exists("dir/x/other") && !world.exists("later"));
    world.run(&["diff", id]).ok().prints("+new").never_shows("x/y/z").never_shows("other");
    world.run(&["apply", id]).ok();
    assert_eq!(world.read("edit"), "new\n");
}

#[test]
fn apply_lands_what_diff_showed_while_the_agent_runs() {
    let world = repository();
    let mut shell = Shell::start(&world, &REVIEW);
    shell.run("echo shown | tee a.txt .envrc").ok();
    world.run(&["diff"]).ok().prints("+shown");
    shell.run("echo later | tee a.txt .envrc .mcp.json new").ok();
    world.run(&["apply", "--protected"]).exits(1).says(".envrc  (has changed since");
    assert_eq!(world.outside("ls -A; cat a.txt").stdout, ".git\na.txt\nshown\n");
    world.run(&["apply", "--protected"]).exits(1).says(".mcp.json  (has changed since");
    world.run(&["diff"]).ok().prints("+later").never_shows("a.txt");
    world.run(&["discard", ".mcp.json"]).ok();
    shell.run("test ! -e .mcp.json").ok();
    world.run(&["apply", "--protected"]).ok();
    shell.finish().ok().says("nothing to review");
    assert_eq!(world.outside("cat a.txt .envrc new").stdout, "later\n".repeat(3));
}

#[test]
fn diff_sums_up_ignored_files_and_shows_other_branches_commits() {
    let world = repository();
    world
        .outside("printf 'out\\n*.log\\n' > .gitignore && echo 1 > kept.log && git add -Af && git commit -qm ignore")
        .ok();
    let script = "git switch -qc side && echo aside > s && git add s && git commit -qm on-side && git switch -q main \
                  && mkdir out && printf '\\0' | tee out/a out/b && echo 2 >> kept.log";
    world.inside(&REVIEW, script).ok();
    let patch = world
        .run(&["diff"])
        .ok()
        .prints("# ignored  out  2 changed files")
        .prints("on-side")
        .prints("# +aside")
        .prints("+2");
    world.command("git").arg("apply").fed(&patch.never_shows("out/a").stdout).ok();
    assert!(!world.exists("s"));
    world.run(&["diff", "out"]).ok().prints("out/a");
}

#[test]
fn two_reviews_that_made_two_branches_land_both() {
    let world = repository();
    let review = |name| {
        world.inside(
            &REVIEW,
            &format!("git switch -qc {name} && touch {name} && git add -A && git commit -qm x && echo $BRIG_SESSION"),
        )
    };
    let ids = ["one", "two"].map(|name| review(name).ok().stdout);
    world.run(&["apply", ids[0].trim()]).ok();
    world.run(&["apply", ids[1].trim()]).exits(1).says(".git/HEAD");
    assert_eq!(
        world.outside("git cat-file -e two:two && git status --porcelain -b && ls").ok().stdout,
        "## one\na.txt\none\n"
    );
}

#[test]
fn apply_never_overwrites_what_the_user_changed() {
    let world = project();
    world.write("~/elsewhere/f", "mine");
    let script = "echo agent | tee edit mode both landed; rm -r delete dir; mkdir moved; echo agent > moved/f";
    let session = Paused::start(&world, &REVIEW, script, "");
    world.outside("printf mine | tee edit delete dir/new; mv ../elsewhere moved").ok();
    session.finish().ok();
    world.outside("printf mine | tee mode both dir/sub/b").ok();
    world.run(&["diff", "--stat"]).prints("you have changed it too");
    world.run(&["apply"]).exits(1).says("you have changed it too");
    for path in ["edit", "delete", "dir/new", "moved/f", "mode", "both", "dir/sub/b"] {
        assert_eq!(world.read(path), "mine", "{path}");
    }
    assert!(world.exists("landed") && !world.exists("dir/a"));
}

#[test]
fn apply_never_writes_through_a_link() {
    let world = project();
    world.write("~/outside/a", "canary");
    world.outside("ln -s ../outside old-link && ln -s ../outside/a file-link").ok();
    let script = "rm old-link file-link; mkdir old-link; echo x | tee old-link/a file-link dir/a dir/new; ln -s ../outside/a leak";
    world.inside(&REVIEW, script).ok();
    world.outside("rm -r dir && ln -s ../outside dir").ok();
    world.run(&["diff"]).ok().never_shows("canary");
    world.run(&["apply"]).exits(1);
    assert_eq!(world.outside("cd ../outside && ls -A && cat a").stdout, "a\ncanary");
    assert_eq!(world.read("old-link/a") + &world.read("file-link"), "x\nx\n");
}

#[test]
fn applied_files_are_the_owners_and_never_setuid() {
    let world = project();
    if is_root() {
        world.outside("chown -R 4343:4343 .").ok();
    }
    world.inside(&REVIEW, "mkdir new && echo x > new/tool && { chmod 6755 new/tool || chmod 755 new/tool; }").ok();
    world.run(&["apply"]).ok();
    let owner = world.outside("stat -c %u:%g .").stdout;
    assert_eq!(world.outside("stat -c '%a %u:%g' new new/tool").stdout, format!("755 {owner}755 {owner}"));
}

#[test]
fn an_apply_that_is_killed_can_be_finished() {
    let script =
        "rm -r dir; echo x > dir; rm edit; mkdir edit; cd edit; for i in $(seq 1000 2999); do echo $i > $i; done";
    let (world, direct) = (project(), project());
    direct.outside(script).ok();
    world.inside(&REVIEW, script).ok();
    for sign in ["edit/1000", "edit/1500"] {
        let mut apply = world.brig(&["apply"]).stderr(Stdio::null()).spawn().unwrap();
        while !world.exists(sign) && apply.try_wait().unwrap().is_none() {}
        apply.kill().unwrap();
        apply.wait().unwrap();
    }
    world.run(&["apply"]).ok();
    assert_eq!(snapshot(&world), snapshot(&direct));
}

#[test]
fn a_killed_session_keeps_its_changes() {
    let world = project();
    Paused::start(&world, &REVIEW, "echo new > edit", "").kill();
    world.run(&["apply"]).ok();
    assert_eq!(world.read("edit"), "new\n");
}

#[test]
fn escape_sequences_do_not_reach_the_terminal() {
    let world = repository();
    let script = r#"e=$(printf '\033]0;x\007\302\233'); echo "$e" | tee a.txt "$e" .git/refs/heads/x; ln -s "$e" link; mkdir "d$e""#;
    world.inside(&REVIEW, &format!("({script}; touch \"d$e/.envrc\") > /dev/null")).ok();
    for args in [&["diff"][..], &["diff", "--stat"], &["apply"]] {
        on_terminal(&world, args, "", "")
            .ok()
            .prints("]0;x")
            .never_shows("\x1b")
            .never_shows("\x07")
            .never_shows("\u{9b}");
    }
}

#[test]
fn clean_spares_unapplied_changes_and_running_sessions() {
    let world = project();
    let records = || std::fs::read_dir(world.path("~/.local/state/brig/sessions")).unwrap().count();
    world.inside(&[], "true").ok();
    let id = world.inside(&REVIEW, "echo new > edit; echo $BRIG_SESSION").ok().stdout;
    let running = Paused::start(&world, &REVIEW, "touch late", "");
    world.run(&["clean"]).ok().says("removed 1 session record").says("--discard");
    assert_eq!(records(), 2);
    world.run(&["diff", id.trim()]).ok().prints("+new");
    world.run(&["discard", ""]).exits(1).says("id is empty");
    world.run(&["clean", "--discard"]).ok().says("discarded 1 changed file of session");
    assert_eq!(records(), 1);
    running.finish().ok();
    world.run(&["diff"]).ok().prints("late");
}

#[test]
fn a_mount_below_the_workspace_is_copied_too() {
    let world = project();
    let script = "mount -t tmpfs -o mode=755 tmpfs dir && echo mounted > dir/f && echo canary > dir/.env \
                  && brig exec --review -- sh -c 'cat dir/f && ! grep canary dir/.env && echo new > dir/f' \
                  && cat dir/f && brig apply && cat dir/f dir/.env";
    let ran = with_mounts(&world, script).ok();
    assert_eq!(ran.stdout, "mounted\nmounted\nnew\ncanary\n");
}

#[test]
fn a_worktree_named_like_one_of_gits_stores_is_judged_like_any_other() {
    let world = repository();
    world.outside("git worktree add -q logs").ok();
    world.inside(&["--review"], "echo ../../../elsewhere > .git/worktrees/logs/commondir").ok();
    world.run(&["apply"]).says("commondir");
    assert_eq!(world.read(".git/worktrees/logs/commondir"), "../..\n");
}

#[test]
fn diff_shows_what_a_commit_holds_and_the_files_do_not() {
    let world = repository();
    world.inside(&REVIEW, "echo committed >> a.txt && git commit -qam x && echo one > a.txt").ok();
    world.run(&["diff"]).ok().prints("+committed");
}
