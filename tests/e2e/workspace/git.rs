//! Ordinary work with git in the jail.

use std::process::Stdio;

use super::{Paused, Shell, repository, snapshot};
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
        in_folder(&world, "~/tree", &[], "git status > /dev/null && ! cat ../work/a.txt").ok();
        let look = || world.outside("find .. -name .local -prune -o -type f -exec cksum {} + | sort").stdout;
        let before = look();
        for probe in [
            "echo x > $(git rev-parse --git-common-dir)/hooks/pre-commit",
            "git config core.pager x",
            "echo ../../x > $(git rev-parse --git-dir)/commondir",
            "echo gitdir: /x > .git",
        ] {
            in_folder(&world, "~/tree", &[], probe).ok().says("held back");
            assert_eq!(look(), before, "{probe}");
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
fn a_worktree_made_in_the_jail_commits_and_stays() {
    let world = repository();
    world.write(".mcp.json", "{}");
    world.write(".husky/pre-push", "make test");
    world.outside("git add -A && git commit -qm tools && git config core.hooksPath .husky/_").ok();
    let ran = world.inside(&[], &format!("git worktree add -q trees/new && cd trees/new && {COMMIT}")).ok();
    assert_eq!(ran.stderr, "");
    assert_eq!(world.outside("cd trees/new && git status --porcelain && git log -1 --format=%s").stdout, "second\n");
    assert_eq!(world.inside(&[], "git worktree remove trees/new").ok().stderr, "");
    assert!(!world.exists("trees/new"));
}

#[test]
fn a_worktree_lands_whole_however_slowly_git_makes_it() {
    let world = repository();
    world.outside("echo {} > .mcp.json && git add -A && git commit -qm tools").ok();
    let mut jail = Shell::start(&world, &[]);
    let steps = [
        "git branch side; mkdir -p new .git/worktrees/new; echo $PWD/new/.git > .git/worktrees/new/gitdir",
        "echo gitdir: $PWD/.git/worktrees/new > new/.git; echo ref: refs/heads/side > .git/worktrees/new/HEAD",
        "echo ../.. > .git/worktrees/new/commondir",
        "git -C new reset -q --hard",
    ];
    for (number, step) in steps.iter().enumerate() {
        jail.run(&format!("{step}; touch step-{number}")).ok();
        eventually("the step has been looked at", || world.exists(&format!("step-{number}")));
    }
    assert_eq!(jail.finish().ok().stderr, "");
    assert_eq!(world.outside("git -C new status -sb").ok().stdout, "## side\n");
}

#[test]
fn submodules_commit_and_stay_protected() {
    let world = repository();
    world.outside("git clone -q . ../lib && git submodule -q add ../lib libs/one && git commit -qm sub").ok();
    world.inside(&[], &format!("(cd libs/one && {COMMIT}) && git commit -qam bump")).ok();
    in_folder(&world, "libs/one", &[], &format!("{COMMIT} && git config core.pager x")).ok();
    world.outside("git -C libs/one rev-list --count HEAD").prints("3");
    world.keeps_git_setting(&[], "libs/one");
    world.holds("echo x > .git/modules/libs/one/hooks/pre-commit", ".git/modules/libs/one/hooks");
    world.holds("echo gitdir: ../../.git > libs/one/.git", "libs/one/.git");
}

#[test]
fn submodules_are_added_and_updated_in_the_jail() {
    let world = repository();
    world.outside("git clone -q . ../lib && git submodule -q add ../lib one && git commit -qm sub && git submodule -q deinit one").ok();
    let git = "git -c protocol.file.allow=always submodule -q";
    let script = format!(
        "{git} update --init && {git} add ../lib two && git commit -qm more && {git} update && cat one/a.txt two/a.txt"
    );
    world.inside(&["--allow-read", "~/lib"], &script).ok().prints("one\none").says(".gitmodules").never_shows("busy");
    world.run(&["apply", "--protected"]).ok();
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
    world.run(&["diff"]).ok().prints("remote.far.url = https://example.com/r");
    world.run(&["apply"]).ok().says("--protected");
    assert_eq!(snapshot(&world), before);
    world.run(&["apply", ".git/config"]).ok();
    world.outside("git remote; stat -c %a .git/config").prints("far\n640");
}

#[test]
fn a_harmless_setting_lands_beside_the_users_own_and_a_held_one() {
    let world = repository();
    world.write(".git/config", world.read(".git/config") + "# my comment\n");
    let session = Paused::start(&world, &["--review"], "git config pull.rebase true; git config core.pager x", "");
    world.outside("git config user.name Mine").ok();
    session.finish().ok();
    world.run(&["apply"]).ok().says(".git/config  (runs by itself)");
    let config = world.read(".git/config");
    assert!(
        ["rebase = true", "Mine", "# my comment"].iter().all(|part| config.contains(part)) && !config.contains("pager")
    );
}

#[test]
fn rules_hold_within_the_git_folder() {
    let world = repository();
    world.outside("git config user.name canary").ok();
    world.guards(&["--deny-read", ".git/config"], "grep -rs canary /run/brig .git | grep -q canary");
    world.guards(&["--deny-read", ".git"], "git log || ls /run/brig/git/*/objects");
    world.guards(&["--deny-write", ".git"], "git config user.name other");
}

#[test]
fn worktrees_that_the_jail_cannot_see_are_neither_pruned_nor_moved() {
    let world = repository();
    world.outside("git worktree add -q ../old").ok();
    let mut shell = Shell::start(&world, &[]);
    world.outside("git worktree add -q ../new && cd ../new && echo s > s && git add s").ok();
    shell.sees("git worktree list | grep new");
    shell.run("git worktree prune && git gc -q && git worktree list | grep old | grep locked").ok();
    shell.run("git update-ref refs/heads/old $(git commit-tree -p HEAD -m moved HEAD^{tree})").ok();
    shell.finish().ok().says("refs/brig/").never_shows("worktrees/new");
    assert_eq!(
        world.outside("git -C ../new status --porcelain && git -C ../old log --format=%s").ok().stdout,
        "A  s\nfirst\n"
    );
}

#[test]
fn worktrees_inside_the_folder_come_and_go_from_either_side() {
    let world = repository();
    let mut shell = Shell::start(&world, &[]);
    world.outside("git worktree add -q hosts").ok();
    shell.sees("test -e hosts/.git -a -e hosts/a.txt && git -C hosts status");
    shell.run(&format!("(cd hosts && {COMMIT}) && git worktree add -q jails")).ok();
    eventually("the worktree", || world.outside("git -C jails rev-parse --show-toplevel | grep jails").code == 0);
    shell.run("git worktree remove hosts").ok();
    assert_eq!(shell.finish().ok().stderr, "");
    let look =
        "git worktree list | wc -l; ls . .git/worktrees; git log -1 --format=%s hosts; git -C jails status --porcelain";
    assert_eq!(world.outside(look).stdout, "2\n.:\na.txt\njails\n\n.git/worktrees:\njails\nsecond\n");
}

#[test]
fn sparse_checkouts_and_split_indexes_end_as_they_do_outside() {
    for (on_host, script) in [
        ("true", "git sparse-checkout set api"),
        ("true", "git sparse-checkout set --sparse-index api && echo x >> api/f && git commit -qam x"),
        ("git sparse-checkout set --sparse-index api", "git sparse-checkout add web"),
        ("git sparse-checkout set api", "git sparse-checkout disable"),
        ("git update-index --split-index", "echo x >> api/f && git add api && git update-index --split-index"),
    ] {
        let [world, direct] = [(); 2].map(|()| repository());
        let set_up =
            format!("mkdir api web && echo a | tee api/f web/f && git add -A && git commit -qm more && {on_host}");
        direct.outside(&format!("{set_up} && {script}")).ok();
        world.outside(&set_up).ok();
        world.inside(&[], script).ok().never_shows("brig:");
        let look = "ls -R; git status --porcelain; git ls-files -st; git sparse-checkout list";
        assert_eq!(world.outside(look).stdout, direct.outside(look).stdout, "{script}");
    }
}

#[test]
fn lfs_objects_are_borrowed_and_land_once_hashed() {
    let world = repository();
    world
        .outside("git lfs install && git lfs track '*.bin' && echo old > old.bin && git add -A && git commit -qm lfs")
        .ok();
    let forged = ".git/lfs/objects/aa/aa/$(printf %064d 0 | tr 0 a)";
    let script = format!(
        "rm old.bin && git checkout -q old.bin && cat old.bin && echo new > new.bin && git add -A && git commit -qm more \
         && mkdir -p .git/lfs/objects/aa/aa && echo forged > {forged}"
    );
    assert_eq!(world.inside(&[], &script).ok().prints("old").stderr, "");
    let look = format!(
        "git lfs fsck && test ! -e {forged} && rm new.bin && git checkout -q new.bin && cat new.bin && git show HEAD:new.bin"
    );
    world.outside(&look).ok().prints("new\nversion ");
}

#[test]
fn a_rebase_that_the_user_began_is_finished_in_the_jail() {
    let world = repository();
    let set_up = "git switch -qc topic && echo topic > a.txt && git commit -qam topic && git switch -q main \
                  && echo main > a.txt && git commit -qam main && git switch -q topic && ! git rebase main";
    world.outside(set_up).ok();
    world
        .inside(&[], "echo both > a.txt && git add a.txt && GIT_EDITOR=true git rebase --continue")
        .ok()
        .never_shows("brig:");
    world
        .outside("git status && git log --format=%s && cat a.txt")
        .ok()
        .prints("topic\nmain\nfirst\nboth")
        .never_shows("rebas");
}

#[test]
fn a_bare_repository_is_a_workspace_too() {
    let world = repository();
    world.outside("git clone -q --bare . ../bare.git").ok();
    let script = format!("git clone -q . /tmp/c && cd /tmp/c && {COMMIT} && git push -q");
    assert_eq!(in_folder(&world, "~/bare.git", &[], &script).ok().stderr, "");
    world.outside("cd ../bare.git && git fsck && git log").ok().prints("second");
}

#[test]
fn a_folder_below_the_top_is_told_why_it_has_no_git() {
    let world = repository();
    world.write("src/file", "");
    world.jail(&[], "git status").current_dir(world.path("src")).ran().exits(128).says("to use git, add --repo");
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

#[test]
fn empty_objects_cross_like_any_other() {
    let world = repository();
    world.inside(&[], "echo n > n && git add -N n").ok();
    world.outside("git fsck && git reset -q").ok();
    world.inside(&[], "git switch -q --orphan new && git commit -q --allow-empty -m root").ok();
    world.outside("git fsck && git gc -q").ok();
}

#[test]
fn a_bisection_crosses_as_a_whole() {
    let world = repository();
    world.outside("for n in 1 2 3 4 5 6; do echo $n > a.txt; git commit -qam $n; done").ok();
    world.inside(&[], "git bisect start HEAD HEAD~6").ok().says("held back");
    world.outside("git branch --show-current").prints("main");
    world.run(&["apply", "--protected"]).ok();
    world.outside("git bisect good").ok();
    let ran = world.inside(&[], "git bisect run grep -q '[1-4]' a.txt && git bisect reset 2>&1").ok();
    assert_eq!(ran.prints("is the first bad commit").stderr, "");
    assert_eq!(world.outside("git branch --show-current; git status -s; ls .git | grep BISECT").stdout, "main\n");
}
