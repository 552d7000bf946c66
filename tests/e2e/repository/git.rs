//! Ordinary work with git in the jail.

use std::process::Stdio;

use super::{Paused, repository, snapshot};
use crate::harness::{Background, Run, World, eventually, is_root};

const COMMIT: &str = "echo two >> a.txt && git add -A && git commit -qm second";

fn in_folder(world: &World, folder: &str, flags: &[&str], script: &str) -> crate::harness::Ran {
    world.jail(flags, script).current_dir(world.path(folder)).ran()
}

#[test]
fn commit_branch_and_stash_work_without_a_word() {
    let world = repository();
    let script = "git switch -qc topic && echo x > b && git stash -qu && git stash pop -q && git tag v1";
    let ran = world.inside(&[], &format!("{script} && {COMMIT} && git gc -q")).ok();
    assert_eq!(ran.stderr, "");
    world.outside("git log -1 --format='%an <%ae> %s' topic").prints("Test User <user@example.com> second");
    assert_eq!(world.outside("git status --porcelain && git fsck --no-dangling").ok().stdout, "");
}

#[test]
fn the_identity_follows_includes_and_brings_no_secret() {
    let world = repository();
    let settings = "[github]\ntoken = canary\n[includeIf \"gitdir:~/work/\"]\npath = at-work\n\
                    [includeIf \"gitdir:~/other/\"]\npath = other\n";
    world.write("~/.gitconfig", world.read("~/.gitconfig") + settings);
    world.write("~/at-work", "\u{feff}[user]\r\nname = \"Zoé \\\"Q\\\" Test\"\r\n");
    world.write("~/other", "[user]\nname = Wrong\n");
    world.inside(&[], &format!("{COMMIT} && git config --list")).ok().never_shows("canary");
    world.outside("git log -1 --format=%an").prints("Zoé \"Q\" Test");
}

#[test]
fn the_users_own_ignore_patterns_hold() {
    let world = repository();
    world.write("~/.config/git/ignore", "*.swp");
    world.write("a.swp", "");
    assert_eq!(world.inside(&[], "git status --porcelain").ok().stdout, "");
}

#[test]
fn a_linked_worktree_commits_and_its_repository_stays_protected() {
    for setup in [
        "git worktree add -q ../tree",
        "git clone -q --bare . ../bare.git && git -C ../bare.git worktree add -q ../tree",
        "git worktree add -q ../tree && echo 'gitdir: ../work/.git/worktrees/tree' > ../tree/.git \
         && echo ../../../../tree/.git > .git/worktrees/tree/gitdir",
    ] {
        let world = repository();
        world.outside(setup).ok();
        let ran = in_folder(&world, "~/tree", &[], &format!("{COMMIT} && echo x > a.txt && git stash -q")).ok();
        assert_eq!(ran.stderr, "");
        world.outside("git -C ../tree log -1 --format=%s").prints("second");
        for probe in [
            "echo x > $(git rev-parse --git-common-dir)/hooks/pre-commit",
            "echo x >> $(git rev-parse --git-common-dir)/config",
            "echo x > $(git rev-parse --git-dir)/commondir",
            "echo x > .git",
            "cat ../work/a.txt",
        ] {
            in_folder(&world, "~/tree", &[], &format!("git status > /dev/null && ! ({probe})")).ok();
        }
    }
}

#[test]
fn worktrees_inside_a_bare_repository_do_not_see_each_other() {
    let world = repository();
    world
        .outside("git clone -q --bare . ../r.git && cd ../r.git && git worktree add -q one && git worktree add -q two")
        .ok();
    in_folder(&world, "~/r.git/one", &[], &format!("{COMMIT} && ! cat ../two/a.txt")).ok();
    world.outside("git -C ../r.git/one log -1 --format=%s").prints("second");
}

#[test]
fn a_forged_git_file_gets_nothing_granted() {
    let world = repository();
    world.outside("git worktree add -q ../tree && mkdir ../forged").ok();
    world.write("~/forged/fake/commondir", world.path(".git").to_str().unwrap());
    world.write("~/forged/fake/gitdir", world.path("~/forged/.git").to_str().unwrap());
    for target in ["../work/.git", "../work/.git/worktrees/tree", "fake", ".."] {
        world.write("~/forged/.git", format!("gitdir: {target}\n"));
        in_folder(&world, "~/forged", &[], "! cat ../work/.git/HEAD").ok().says("git will not work");
    }
}

#[test]
fn a_worktree_outside_the_jail_cannot_be_pruned() {
    let world = repository();
    world.outside("git worktree add -q ../tree").ok();
    world.inside(&[], "git worktree prune; echo ran").prints("ran");
    world.outside("git -C ../tree status").ok();
}

#[test]
fn a_worktree_made_in_the_jail_commits_and_stays() {
    let world = repository();
    world.write(".mcp.json", "{}");
    world.write(".husky/pre-push", "make test");
    world.outside("git add -A && git commit -qm tools && git config core.hooksPath .husky/_").ok();
    let ran = world.inside(&[], &format!("git worktree add -q trees/new && cd trees/new && {COMMIT}")).ok();
    assert_eq!(ran.stderr, "");
    assert_eq!(world.outside("cd trees/new && git status --porcelain && git log -1 --format=%s").stdout, "second\n");
}

#[test]
fn submodules_commit_and_stay_protected() {
    let world = repository();
    world.outside("git clone -q . ../lib && git submodule -q add ../lib libs/one && git commit -qm sub").ok();
    world.inside(&[], &format!("(cd libs/one && {COMMIT}) && git commit -qam bump")).ok();
    in_folder(&world, "libs/one", &[], &format!("{COMMIT} && git config core.pager x")).ok();
    world.outside("git -C libs/one rev-list --count HEAD").prints("3");
    world.guards(&[], "echo x > .git/modules/libs/one/hooks/pre-commit");
    world.keeps_git_setting(&[], "libs/one");
    world.guards(&[], "echo x >> libs/one/.git");
}

#[test]
fn submodules_are_added_and_updated_in_the_jail() {
    let world = repository();
    world.outside("git clone -q . ../lib && git submodule -q add ../lib one && git commit -qm sub && git submodule -q deinit one").ok();
    let git = "git -c protocol.file.allow=always submodule -q";
    let script = format!(
        "{git} update --init && {git} add ../lib two && git commit -qm more && {git} update && cat one/a.txt two/a.txt"
    );
    world
        .inside(&["--allow-read", "~/lib"], &script)
        .ok()
        .prints("one\none")
        .says("git's settings changed")
        .never_shows("busy");
    world.run(&["apply", ".git/config"]).ok();
    assert_eq!(world.outside("git status --porcelain; git submodule status | cut -c1,43-45").stdout, " one\n two\n");
}

#[test]
fn gits_settings_change_in_the_jail_and_wait_for_apply() {
    let world = repository();
    world.outside("chmod 640 .git/config").ok();
    let before = snapshot(&world);
    world
        .inside(&[], "git remote add far https://example.com/r && git remote -v")
        .ok()
        .prints("example.com")
        .says("brig apply");
    assert_eq!(snapshot(&world), before);
    world.run(&["diff"]).ok().prints("+\turl = https://example.com/r").never_shows("new mode");
    world.run(&["apply"]).ok().says("--protected");
    assert_eq!(snapshot(&world), before);
    world.run(&["apply", ".git/config"]).ok();
    world.outside("git remote; stat -c %a .git/config").prints("far\n640");
}

#[test]
fn the_users_own_change_to_gits_settings_is_neither_reported_nor_overwritten() {
    let world = repository();
    let meanwhile = |script: &str, name: &str| {
        let session = Paused::start(&world, &[], "", script);
        world.outside(&format!("git config user.name {name}")).ok();
        session.finish().ok()
    };
    assert_eq!(meanwhile("git status", "First").stderr, "");
    meanwhile("sleep 0.3; git config user.name Agent", "Second").says("git's settings changed");
    world.run(&["apply"]).exits(1);
    world.outside("git config user.name").prints("Second");
}

#[test]
fn rules_and_links_get_no_further_through_the_copy_of_gits_settings() {
    let world = repository();
    world.outside("git config user.name canary").ok();
    world.guards(&["--deny-read", ".git/config"], "grep -rs canary /run/brig .git/config | grep canary");
    world.guards(&["--deny-write", ".git"], "git config user.name other");
    let secret = world.write("~/secret", "[user]\nname = secret\n");
    let swap = format!("ln -sf {secret} $(readlink .git/config)");
    assert_eq!(world.inside(&[], &swap).ok().stderr, "");
}

#[test]
fn a_hard_link_to_gits_settings_opens_nothing() {
    let world = repository();
    world.outside("git remote add far https://me:canary@example.com/r && ln .git/config other").ok();
    world.inside(&[], "echo x >> other").exits(125).says("2 hard links");
    world.outside("mv other ../other").ok();
    world.guards(&["--deny-write", "."], "grep canary .git/config");
}

#[test]
fn a_folder_below_the_top_is_told_why_it_has_no_git() {
    let world = repository();
    world.write("src/file", "");
    world.jail(&[], "git status").current_dir(world.path("src")).ran().exits(128).says("to use git, start brig in");
    let granted = world.jail(&["--allow-read", ".."], "git log").current_dir(world.path("src")).ran().ok();
    assert_eq!(granted.stderr, "");
}

#[test]
fn a_commit_is_signed_through_the_hosts_ssh_agent() {
    let world = repository();
    world.outside("unshare -r ssh-keygen -qt ed25519 -N '' -f ~/key && git config --global gpg.format ssh").ok();
    world.outside("git config --global user.signingKey ~/key").ok();
    let socket = world.path("~/agent").display().to_string();
    let _agent =
        Background(world.command("ssh-agent").args(["-D", "-a", &socket]).stdout(Stdio::null()).spawn().unwrap());
    eventually("the agent", || world.outside("SSH_AUTH_SOCK=~/agent ssh-add ~/key").code == 0);
    let sign = format!("SSH_AUTH_SOCK={socket} git commit -qS --allow-empty -m signed && git cat-file commit HEAD");
    world.inside(&[], &sign).exits(128);
    let ran = world.inside(&["--allow-socket", &socket], &sign);
    if is_root() {
        ran.exits(128).says("an SSH agent will refuse it")
    } else {
        ran.ok().prints("SSH SIGNATURE")
    };
}

#[test]
fn a_push_that_sets_the_upstream_arrives() {
    let world = repository();
    world.outside("git init -q --bare remote.git && git remote add origin ./remote.git").ok();
    world
        .inside(&[], "git push -u origin main && git switch -qc topic origin/main && git push")
        .ok()
        .never_shows("busy");
    world.outside("git -C remote.git rev-parse main topic").ok();
}

#[test]
fn commits_work_with_signing_on_and_the_public_key_comes_along() {
    let world = repository();
    world.write("~/.ssh/key", "private canary");
    world.write("~/.ssh/key.pub", "ssh-ed25519 AAAApublic\n");
    let signing = "[commit]\ngpgSign = true\n[gpg]\nformat = ssh\n[user]\nsigningKey = ~/.ssh/key\n";
    world.write("~/.gitconfig", world.read("~/.gitconfig") + signing);
    let ran = world.inside(&[], &format!("{COMMIT} && git config user.signingkey")).ok();
    ran.prints("key::ssh-ed25519 AAAApublic").never_shows("canary");
}

#[test]
fn nothing_appears_in_the_folder_during_or_after_a_session() {
    let world = repository();
    let before = snapshot(&world);
    let session = Paused::start(&world, &[], "", "");
    assert_eq!(snapshot(&world), before);
    session.finish().ok();
    assert_eq!(snapshot(&world), before);
    Paused::start(&world, &[], "", "").kill();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn brig_obeys_no_git_setting() {
    let world = repository();
    world.write(".env", "A=1");
    world.write(".gitattributes", "* filter=x diff=x");
    let run = "'touch ~/ran; cat'";
    world
        .outside(&format!("for k in core.fsmonitor filter.x.clean diff.x.textconv; do git config $k {run}; done"))
        .ok();
    world.inside(&["--review"], "echo two > a.txt").ok();
    world.run(&["diff"]).ok();
    world.run(&["apply"]).ok();
    world.inside(&[], "true").ok();
    assert!(!world.exists("~/ran"));
    world.outside("git status").ok();
    assert!(world.exists("~/ran"));
}
