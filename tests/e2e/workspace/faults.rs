//! Kills, full disks, damaged records and odd files. None loses a byte of the user's.

use std::process::Stdio;
use std::time::Duration;

use super::{Paused, REVIEW, Shell, repository, snapshot, with_mounts};
use crate::harness::{Run, World, eventually};

const SMALL_DISK: &str = "mkdir -p ~/.local/state && mount -t tmpfs -o size=2m,mode=777 tmpfs ~/.local/state";

#[test]
fn after_a_kill_nothing_lands_by_itself_and_the_users_files_are_theirs() {
    let world = repository();
    Paused::start(&world, &[], "sleep 1000 3> unfinished >/dev/null 2>&1 & until [ -e unfinished ]; do :; done", "")
        .kill();
    world.outside("echo KEY=only-copy > .env && echo mine > a.txt").ok();
    let before = snapshot(&world);
    world.run(&["diff", "--stat"]).ok().prints("unfinished").never_shows(".env").never_shows("a.txt");
    world.run(&["clean", "--discard"]).ok();
    assert_eq!(snapshot(&world), before);
}

#[test]
fn a_kill_at_any_moment_loses_nothing() {
    let script = "for i in $(seq 150); do echo agent > f$i; done; git commit -qam agent; rm f1*";
    for round in 0..12 {
        let world = repository();
        world.outside("for i in $(seq 150); do echo mine $i > f$i; done; git add -A; git commit -qm files").ok();
        let look = || {
            world
                .outside(
                    "cat f*; ls -A . .git; git fsck --no-dangling && git status --porcelain && git log --format=%s",
                )
                .ok()
                .stdout
        };
        let before = look();
        let mut jail = world.jail(&[], script).stderr(Stdio::null()).spawn().unwrap();
        // First while the copy is made, and then while the changes land.
        while round >= 4 && world.read("f2") != "agent\n" && jail.try_wait().unwrap().is_none() {}
        std::thread::sleep(Duration::from_millis(if round < 4 { round * 20 } else { (round - 4) * 3 }));
        jail.kill().unwrap();
        jail.wait().unwrap();
        world.run(&["discard"]);
        world.run(&["undo"]).never_shows("left");
        assert_eq!(look(), before);
        world.inside(&[], "cat f2").ok().prints("mine 2");
    }
}

#[test]
fn a_copy_that_would_not_fit_is_refused_before_it_starts() {
    let world = World::new();
    let script = format!(
        "{SMALL_DISK} && head -c 3M /dev/urandom > big && brig exec -- echo ran; brig exec --allow-write . -- echo shared"
    );
    with_mounts(&world, &script)
        .ok()
        .says("free; make room")
        .says("--allow-write .")
        .prints("shared")
        .never_shows("ran\n");
}

#[test]
fn records_on_another_disk_land_and_undo() {
    let world = repository();
    let look = "ls -A; cat a.txt; git log --format=%s";
    let script = format!(
        "{SMALL_DISK} && brig exec -- sh -c 'echo two > a.txt; ln -s a.txt b; git commit -qam two' && {look} && brig undo && {look}"
    );
    assert_eq!(with_mounts(&world, &script).ok().stdout, ".git\na.txt\nb\ntwo\ntwo\nfirst\n.git\na.txt\none\nfirst\n");
}

#[test]
fn a_change_whose_original_cannot_be_kept_is_held() {
    let world = World::new();
    world.outside("head -c 1200K /dev/urandom | tee big > ../original").ok();
    let script = format!(
        "{SMALL_DISK} && brig exec --review -- rm big && head -c 1200K /dev/zero > ~/.local/state/filler && brig apply"
    );
    with_mounts(&world, &script).exits(1).says("No space left");
    world.outside("cmp big ../original").ok();
}

#[test]
fn a_full_disk_under_the_records_can_be_freed() {
    let world = repository();
    let fill = "brig exec --review -- sh -c 'echo work > w; head -c 9M /dev/zero > big'";
    for remedy in ["brig clean --discard", "brig discard"] {
        with_mounts(&world, &format!("{SMALL_DISK} && {fill}; {remedy} && brig exec -- cat a.txt")).ok().prints("one");
    }
}

#[test]
fn a_full_disk_under_the_folder_leaves_its_files_whole() {
    let world = World::new();
    let script = "mount -t tmpfs -o size=1m,mode=777 tmpfs . && cd \"$PWD\" && echo mine | tee a > b \
        && brig exec -- sh -c 'head -c 2M /dev/urandom | tee a >> b'; cat a b; ls -A \
        && mount -o remount,size=9m . && brig apply && stat -c %s a b";
    let ran = with_mounts(&world, script).ok().says("No space left");
    assert_eq!(ran.stdout, "mine\nmine\na\nb\n2097152\n2097157\n");
}

#[test]
fn a_damaged_record_or_copy_is_named_and_can_be_dropped() {
    let world = repository();
    world.inside(&REVIEW, "echo two > a.txt").ok();
    world.outside("cd ~/.local/state/brig && truncate -s 40 sessions/*/changes.json copies/*/*/ledger").ok();
    world.run(&["apply"]).exits(1).says("damaged").says("brig discard");
    world.inside(&[], "cat a.txt").ok().prints("one");
    world.run(&["discard"]).ok();
    world.run(&["clean"]).ok();
    assert!(world.records().is_empty());
}

#[test]
fn a_folder_that_is_renamed_under_brig_keeps_both_sides_work() {
    let world = repository();
    let mut shell = Shell::start(&world, &[]);
    shell.run("touch first").ok();
    eventually("the landing", || world.exists("first"));
    world.outside("mv ../work ../moved && mkdir ../work").ok();
    shell.run("sleep 0.3; echo two >> a.txt; cat a.txt").ok().prints("one\ntwo");
    shell.finish().ok().says("has moved");
    assert_eq!(world.outside("ls -A; cat ../moved/a.txt").stdout, "one\n");
    std::fs::rename(world.path("~/moved"), &world.work).unwrap();
    world.run(&["apply"]).ok();
    assert_eq!(world.read("a.txt"), "one\ntwo\n");
}

#[test]
fn sparse_files_stay_sparse() {
    for flags in [&[][..], &REVIEW] {
        let world = World::new();
        world.outside("truncate -s 100G old").ok();
        world.inside(flags, "truncate -s 100G new; echo x >> new; echo x | dd of=old conv=notrunc status=none").ok();
        world.run(&["diff"]);
        world.run(&["apply"]);
        world.outside("tail -c 2 new; head -c 2 old").ok().prints("x\nx\n");
        assert!(world.outside("du -sk ~").stdout.split('\t').next().unwrap().parse::<u32>().unwrap() < 5000);
    }
}

#[test]
fn a_huge_ignored_folder_is_left_out_with_a_notice() {
    let world = repository();
    // Links make it count for 5 GiB.
    world.outside("echo data > .gitignore; mkdir data; fallocate -l 64M data/0; for i in $(seq 79); do ln data/0 data/$i; done").ok();
    world
        .inside(&[], "ls data | wc -l; echo result > data/out; sleep 0.3")
        .ok()
        .says("left out data")
        .says("--allow-write data")
        .prints("0");
    assert_eq!(world.outside("cat data/out; ls data | wc -l").stdout, "result\n81\n");
}

#[test]
fn odd_names_and_modes_cross_like_any_other() {
    let script = r#"mkdir "$(printf 'd\377\nx')" shut && echo 1 > "$(printf 'd\377\nx/-\033 *')" && echo 2 > "$(printf %0255d 0)" \
        && echo 3 > shut/f && chmod 400 shut/f && git add -A && git commit -qm odd --date=@0 && git branch "$(printf 'b\377')""#;
    let (world, direct) = (repository(), repository());
    let look = |world: &World| {
        world
            .outside(
                "find . -name .git -prune -o -printf '%p %m %s\\n' | sort; git ls-files -s; git status -s; git branch",
            )
            .stdout
    };
    direct.outside(script).ok();
    assert_eq!(world.inside(&[], script).ok().stderr, "");
    assert_eq!(look(&world), look(&direct));
    let folder =
        std::fs::read_dir(&world.work).unwrap().flatten().find(|entry| entry.file_name().to_str().is_none()).unwrap();
    world.jail(&[], "touch new").current_dir(folder.path()).ran().ok();
    assert!(folder.path().join("new").exists());
}

#[test]
fn closed_and_endless_folders_hide_nothing() {
    let world = World::new();
    let endless = "python3 -c \"\nimport os\nfor _ in range(3000): os.mkdir('d'); os.chdir('d')\nopen('.envrc', 'w')\"";
    let script = format!("mkdir shut && touch shut/.envrc shut/f && chmod 0 shut/f shut && {endless} && chmod 100 .");
    world.inside(&[], &script).ok().says("shut/.envrc").says("too deep");
    assert_eq!(world.outside("chmod -R u+rwx . && find . -type f").ok().stdout, "./shut/f\n");
    world.inside(&[], "find . -name .envrc").ok().never_shows(".envrc");
    world.run(&["clean", "--discard"]).ok();
}

#[test]
fn a_lock_of_the_users_git_holds_the_commit_back_whole() {
    let world = repository();
    world.write(".git/index.lock", "");
    world.inside(&["--review"], "echo two > a.txt && git commit -qam two").ok();
    world.run(&["apply"]).says(".git/index.lock  (is locked by git");
    assert_eq!(world.outside("rm .git/index.lock; git status --porcelain; git log --format=%s").stdout, "first\n");
    world.run(&["apply"]).ok();
    assert_eq!(world.outside("git status --porcelain; git log --format=%s").stdout, "two\nfirst\n");
}

#[test]
fn what_the_agent_damages_in_git_does_not_cross() {
    for script in [
        "echo x > .git/index",
        "echo x > .git/HEAD",
        "echo '[' > .git/config",
        "echo x > .git/refs/heads/main",
        "rm -r .git/objects/*",
    ] {
        let world = repository();
        let before = world.outside("find .git -type f -exec cksum {} + | sort").stdout;
        world.inside(&[], &format!("{script}; touch b")).ok();
        assert_eq!(world.outside("test -e b && find .git -type f -exec cksum {} + | sort").stdout, before, "{script}");
    }
}

#[test]
fn damage_to_a_kept_copy_is_not_taken_for_the_agents_work() {
    let world = repository();
    world.write("src/untracked", "mine\n");
    world.inside(&[], "touch .brig-left.tmp").ok();
    world.inside(&[], "test ! -e .brig-left.tmp").ok();
    world
        .outside("cd $(find ~/.local/state/brig/copies -name untracked -printf %h)/.. && rm -r src && echo x > a.txt")
        .ok();
    assert_eq!(world.inside(&[], "cat a.txt src/untracked").ok().stdout, "one\nmine\n");
    assert_eq!(world.outside("cat a.txt src/untracked").stdout, "one\nmine\n");
}

#[test]
fn both_names_of_a_linked_file_can_be_replaced_or_removed() {
    let world = World::new();
    world.outside("echo old > a; ln a b; echo old > c; ln c d").ok();
    world.inside(&[], "rm a b c d; echo new > a; ln a b").ok().never_shows("held back");
    assert_eq!(world.outside("ls; cat b").stdout, "a\nb\nnew\n");
    world.run(&["undo"]).ok();
    assert_eq!(world.outside("cat a b c d").stdout, "old\n".repeat(4));
}
