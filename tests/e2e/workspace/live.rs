//! While the jail runs, the copy feels like a shared folder.

use super::{REVIEW, Shell, repository, snapshot};
use crate::harness::{Background, Run, World, eventually};

#[track_caller]
fn lands(world: &World, check: &str) {
    eventually(check, || world.outside(check).code == 0);
}

#[test]
fn edits_cross_both_ways_with_their_times() {
    let world = repository();
    let mut shell = Shell::start(&world, &[]);
    shell
        .run("mkdir -p new/deep && echo jail > new/deep/f && touch -d @1700000000.123456789 new/deep/f && rm a.txt")
        .ok();
    lands(&world, "test ! -e a.txt && stat -c %.9Y new/deep/f | grep -x 1700000000.123456789");
    world.outside("echo host > new/deep/g && touch -d @1600000000.987654321 new/deep/g && rm new/deep/f").ok();
    shell.sees("test ! -e new/deep/f && stat -c %.9Y new/deep/g | grep -x 1600000000.987654321");
    shell.run("touch -d @1500000000 new/deep/g").ok();
    lands(&world, "stat -c %Y new/deep/g | grep -x 1500000000");
    assert_eq!(shell.run("stat -c %.9Y new new/deep").stdout, world.outside("stat -c %.9Y new new/deep").stdout);
    assert_ne!(shell.run("stat -c %i new/deep/g").stdout, world.outside("stat -c %i new/deep/g").stdout);
    assert_eq!(shell.finish().ok().stderr, "");
}

#[test]
fn a_file_that_the_agent_did_not_change_is_never_touched() {
    let world = repository();
    let look = || world.outside("stat -c '%i %.9Z' a.txt .git/index .git/HEAD .git/config").stdout;
    let before = look();
    assert_eq!(world.inside(&[], "cat a.txt; git status; ln a.txt b; echo x > c; sleep 0.3").ok().stderr, "");
    assert_eq!(look(), before);
}

#[test]
fn commits_and_checkouts_cross_both_ways() {
    let world = repository();
    let mut shell = Shell::start(&world, &[]);
    world.outside("git switch -qc mine && echo b > b && git add b && git commit -qm from-host").ok();
    shell.sees("git log -1 --format='%s %D' | grep 'from-host HEAD -> mine' && test -z \"$(git status --porcelain)\"");
    shell.run("git switch -q main && echo c > c && git add c && git commit -qm from-jail").ok();
    lands(&world, "git log -1 --format='%s %D' | grep 'from-jail HEAD -> main' && test ! -e b");
    assert_eq!(shell.finish().ok().stderr, "");
    assert_eq!(world.outside("git status --porcelain && git switch -q - && ls").ok().stdout, "a.txt\nb\n");
}

#[test]
fn a_watcher_in_the_jail_hears_of_the_users_save() {
    let world = repository();
    let mut shell = Shell::start(&world, &[]);
    let watch = "fs.watch('.', (_, name) => name == 'a.txt' && fs.copyFileSync(name, '/tmp/heard')); fs.writeFileSync('/tmp/up', '')";
    shell.run(&format!("node -e \"{watch}\" >/dev/null 2>&1 &")).ok();
    shell.sees("test -e /tmp/up");
    world.outside("sed -i s/one/saved/ a.txt").ok();
    shell.sees("grep saved /tmp/heard");
}

#[test]
fn edits_on_both_sides_merge_or_leave_the_users() {
    for flags in [&[][..], &REVIEW] {
        let world = World::new();
        world.outside("seq 20 | tee far near > log").ok();
        let mut shell = Shell::start(&world, flags);
        // While the agent has them open, none of its edits can land first.
        shell
            .run(
                "sed -i '$s/.*/agent/' far near; echo agent >> log; sleep 1000 3>>far 4>>near 5>>log >/dev/null 2>&1 &",
            )
            .ok();
        world.outside("sed -i '1s/.*/mine/' far; sed -i '$s/.*/mine/' near; echo mine >> log").ok();
        shell.finish().ok();
        let ran = world.run(&["apply"]);
        let far = world.read("far");
        assert!(far.starts_with("mine\n2\n") && far.ends_with("19\nagent\n"), "{far}");
        assert!(world.read("near").ends_with("19\nmine\n"));
        assert!(world.read("log").contains("\nagent\n") && world.read("log").contains("\nmine\n"));
        if flags == REVIEW {
            let ran = ran.exits(1).says("near  (you have changed it too)");
            let theirs = ran.stderr.split_whitespace().last().unwrap();
            assert!(std::fs::read_to_string(theirs).unwrap().ends_with("19\nagent\n"));
        }
    }
}

#[test]
fn under_review_the_users_edit_is_merged_into_the_agents() {
    let world = World::new();
    world.outside("seq 20 > n").ok();
    let mut shell = Shell::start(&world, &REVIEW);
    shell.run("echo agent >> n").ok();
    world.outside("sed -i '1i mine' n").ok();
    shell.sees("grep mine n && grep agent n");
    world.run(&["diff"]).ok().prints("+agent").never_shows("mine");
}

#[test]
fn a_save_at_the_instant_of_a_landing_is_never_lost() {
    let world = World::new();
    world.write("n", "at start\n".to_owned() + &"filler\n".repeat(20) + "end\n");
    let mut shell = Shell::start(&world, &[]);
    // It writes in place. `sed -i` would itself drop a line that came while it ran, with or without brig.
    shell.run("(for i in $(seq 10 69); do printf \"agent $i\" 1<>n; sleep 0.05; done) >/dev/null 2>&1 &").ok();
    world.outside("for i in $(seq 300); do echo \"mine $i\" >> n; sleep 0.01; done").ok();
    shell.finish().ok();
    let mine = Vec::from_iter(world.read("n").lines().filter(|line| line.starts_with("mine")).map(str::to_owned));
    assert_eq!(mine, Vec::from_iter((1..=300).map(|number| format!("mine {number}"))));
    assert!(world.read("n").starts_with("agent"));
}

#[test]
fn a_file_waits_while_it_is_open_and_an_append_keeps_the_inode() {
    let world = World::new();
    world.outside("echo one | tee log > held").ok();
    let writer = Background(world.command("sh").args(["-c", "exec sleep 1000 3>>log 4>>held"]).spawn().unwrap());
    let inode = world.outside("stat -c %i log").stdout;
    let mut shell = Shell::start(&world, &[]);
    shell.run("sh -c 'echo half; exec sleep 1000' > half 2>&1 &").ok();
    shell.run("echo new > held; echo two >> log").ok();
    lands(&world, "grep two log");
    assert!(!world.exists("half") && world.read("held") == "one\n");
    assert_eq!(world.outside("stat -c %i log").stdout, inode);
    shell.run("pkill -s 0 sleep").ok();
    lands(&world, "grep half half");
    drop(writer);
    lands(&world, "grep new held");
}

#[test]
fn half_of_a_slow_removal_of_a_repository_does_not_land() {
    let world = repository();
    world.outside("git branch packed && git pack-refs --all && git branch loose").ok();
    let before = snapshot(&world);
    let parts = "hooks info/exclude packed-refs refs/heads/loose objects/?? description index refs objects HEAD";
    let remove = format!("cd .git && for part in {parts}; do rm -r $part; sleep 0.1; done; cd .. && rm -r .git");
    world.inside(&[], &remove).ok().says("removes git's history");
    assert_eq!(snapshot(&world), before);
}

#[test]
fn a_slow_init_does_not_arm_hooks_that_lie_ready() {
    let world = repository();
    world.outside("git config --global core.hooksPath .hooks && mkdir -p s/.hooks && touch s/.hooks/pre-commit").ok();
    let (mut shell, hooks) = (Shell::start(&world, &[]), "git -C s rev-parse --show-toplevel --git-path hooks");
    shell.run("mkdir s/.git").ok();
    lands(&world, "test -d s/.git");
    shell.run(&format!("git init -q s && {hooks}")).ok().prints("/s\n");
    shell.finish().ok().says("held back");
    world.outside(hooks).ok().never_shows("/s\n");
}

#[test]
fn a_renamed_folder_takes_its_secrets_and_repositories_along() {
    let world = repository();
    world.outside("mkdir api && echo a > api/f && git add -A && git commit -qm api && echo KEY=canary > api/.env").ok();
    world.outside("echo canary > api/id_rsa && git init -q api/tool && git -C api/tool config core.editor vi").ok();
    let script = "git mv api backend && echo b >> backend/f && sleep 0.5 && ! grep -rq canary backend && git -C backend/tool status";
    assert_eq!(world.inside(&[], script).ok().stderr, "");
    let moved = "cat backend/.env backend/id_rsa backend/f && git -C backend/tool config core.editor && test ! -e api";
    assert_eq!(world.outside(moved).ok().stdout, "KEY=canary\ncanary\na\nb\nvi\n");
    world.run(&["undo"]).ok();
    assert_eq!(
        world.outside("cat api/.env api/f; git status --porcelain -uno; ls").stdout,
        "KEY=canary\na\na.txt\napi\n"
    );
}

#[test]
fn a_rename_lands_whole_or_not_at_all() {
    let world = World::new();
    world.outside("mkdir d && echo 1 > d/a && echo 2 > d/tasks.json && echo 3 > script").ok();
    let before = snapshot(&world);
    world.inside(&[], "mv d .vscode && mv script .envrc").ok().says("held back");
    assert_eq!(snapshot(&world), before);
    world.run(&["apply", ".envrc"]).ok();
    assert!(world.exists(".envrc") && !world.exists("script") && world.exists("d/a"));
}

#[test]
fn two_jails_work_in_one_folder() {
    let world = repository();
    let (mut one, mut other) = (Shell::start(&world, &[]), Shell::start(&world, &[]));
    one.run("echo 1 > one && git add one && git commit -qm one").ok();
    other.sees("git log | grep one && test -e one");
    other.run("echo 2 > two && git add two && git commit -qm two").ok();
    one.sees("git log | grep two && test -e two");
    [one, other].into_iter().for_each(|shell| assert_eq!(shell.finish().ok().stderr, ""));
    assert_eq!(world.outside("git status --porcelain; git log --format=%s").stdout, "two\none\nfirst\n");
}

#[test]
fn the_copy_is_kept_and_nothing_that_did_not_land_stays_in_it() {
    let world = repository();
    world.outside("echo out > .gitignore && mkdir out && head -c 3M /dev/urandom > out/big").ok();
    let look = "stat -c %i out/big; find . -name .git -prune -o -printf '%p %y %m %n %T@\\n' -name '[!.]*' | grep -v ' d ' | sort; ls -A . .git; git count-objects; git config -l; cat a.txt";
    let first = world.inside(&[], look).ok().stdout;
    let litter = "echo x > a.txt; chmod 0 .gitignore; mkfifo pipe; echo y > .git/odd; git config core.pager x; git commit -qam x; mkdir -p a/b; chmod 0 a";
    world.inside(&REVIEW, litter).ok();
    assert_eq!(world.inside(&[], look).ok().stdout, first);
    world.inside(&[], "rm -rf out").ok();
    assert!(!world.exists("out"));
    world.run(&["clean"]).ok().says("freed").says("the copy of");
    assert_eq!(world.outside("find ~/.local/state/brig/copies -name a.txt").stdout, "");
}

#[test]
fn refresh_follows_no_link_and_waits_on_no_fifo() {
    let world = World::new();
    world.outside("mkdir d ../outside && echo 1 | tee d/f pipe > done").ok();
    let mut shell = Shell::start(&world, &REVIEW);
    shell.run(&format!("rm -r d pipe && ln -s {} d && mkfifo pipe", world.path("~/outside").display())).ok();
    world.outside("echo 2 | tee d/f d/new pipe && sleep 0.4 && echo 2 > done").ok();
    shell.sees("grep 2 done");
    shell.finish().ok();
    assert_eq!(world.outside("ls -A ../outside").stdout, "");
}

#[test]
fn a_shared_folder_is_the_hosts_own_and_brig_says_so() {
    let world = repository();
    world.write("data/db", "");
    for (shared, file) in [(".", "a.txt"), ("data", "data/db")] {
        let inode = world.outside(&format!("stat -c %i {file}")).stdout;
        let ran = world.inside(&["--allow-write", shared], &format!("stat -c %i {file} && touch {shared}/.envrc"));
        ran.ok().prints(&inode).says("is shared with the jail");
        assert!(world.exists(&format!("{shared}/.envrc")));
        world.run(&["undo"]).exits(1);
    }
    world.inside(&["--allow-write", ".", "--review"], "touch new").ok().says("review wins");
    assert!(!world.exists("new"));
}

#[test]
fn without_watches_both_sides_still_stay_current() {
    let world = repository();
    let brig = crate::harness::brig_binary();
    let jail = "touch started; until grep -q host a.txt; do sleep 0.05; done";
    let host = format!(
        "{} exec -- sh -c '{jail}' & until [ -e started ]; do sleep 0.05; done; echo host > a.txt; wait $!",
        brig.display()
    );
    // The limit belongs to a user namespace. Root's jail needs all the ids, and an ordinary user's only its own.
    let limit = format!(
        "echo 1 > /proc/sys/user/max_inotify_watches && exec setpriv --ambient-caps=-all --inh-caps=-all sh -c {}",
        brig::host::text::shell_word(&host)
    );
    let mut command = world.command("setpriv");
    if crate::harness::is_root() {
        world.outside(&format!("chown -R 4343:4343 {}", world.root.display())).ok();
        command.args(["--reuid=4343", "--regid=4343", "--clear-groups"]);
    }
    command.args(["timeout", "30", "unshare", "-Uc", "--keep-caps", "sh", "-c", &limit]).ran().ok();
}

#[test]
fn a_change_at_the_top_costs_no_walk_and_a_folders_mode_still_crosses() {
    use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
    let world = repository();
    world.outside("mkdir -p far/deep near").ok();
    let mut shell = Shell::start(&world, &[]);
    let mut cross = |name: &str| {
        shell.run(&format!("touch agents-{name}")).ok();
        lands(&world, &format!("test -e agents-{name}"));
        world.write(name, "");
        shell.sees(&format!("test -e {name}"));
    };
    cross("first");
    let opened = Inotify::init(InitFlags::IN_NONBLOCK).unwrap();
    opened.add_watch(&world.path("far/deep"), AddWatchFlags::IN_OPEN).unwrap();
    ["second", "third"].into_iter().for_each(cross);
    assert!(opened.read_events().is_err());
    world.outside("ls far/deep && chmod 750 far").ok();
    assert!(opened.read_events().is_ok());
    shell.sees("stat -c %a far | grep -x 750");
    shell.run("chmod 711 near").ok();
    lands(&world, "stat -c %a near | grep -x 711");
}
