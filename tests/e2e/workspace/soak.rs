//! SIGKILL in the middle of a landing, `apply` or `undo` while the user saves, and session after session.
//! `BRIG_TEST_ROUNDS` lengthens each test.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::{REVIEW, Shell, repository};
use crate::harness::{World, eventually, marked_processes};

const FILES: usize = 12;
/// The user appends to each `both*` and `log*`, of which the agent changes the first line and the end.
const SET_UP: &str = "for i in $(seq 12); do seq 9 | tee both$i > log$i; echo mine | tee edited$i gone$i moved$i; done; \
                      mkdir lock; git add -A; git commit -qm files";
const WORK: &str = "for i in $(seq 12); do sed -i 1s/.*/agent/ both$i; echo agent | tee -a log$i | tee edited$i > new$i; \
                    rm gone$i; mv moved$i renamed$i; done; git add -A 'edited*' 'new*' 'gone*'; git commit -qm agent";

fn rounds(usual: usize) -> usize {
    std::env::var("BRIG_TEST_ROUNDS").ok().and_then(|rounds| rounds.parse().ok()).unwrap_or(usual)
}

fn random(below: usize) -> usize {
    std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), ()) as usize % below
}

/// What the user has appended to each file.
#[derive(Default)]
struct Saves(std::collections::BTreeMap<String, Vec<String>>);

impl Saves {
    fn keep_saving(&mut self, world: &World, is_over: &AtomicBool) {
        while !is_over.load(Ordering::Relaxed) {
            let name = format!("{}{}", ["both", "log"][random(2)], 1 + random(FILES));
            let mut file = std::fs::File::options().append(true).open(world.path(&name)).unwrap();
            let lines = self.0.entry(name).or_default();
            lines.push(format!("mine {}", lines.len()));
            file.write_all(format!("{}\n", lines[lines.len() - 1]).as_bytes()).unwrap();
            drop(file);
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    /// Saves until `command` has changed a file that is picked at random, and kills it soon after.
    fn kill_half_way(&mut self, world: &World, mut command: Child) {
        let name = format!("{}{}", ["edited", "new", "gone", "moved"][random(4)], 1 + random(FILES));
        let look = || std::fs::read(world.path(&name)).ok();
        let (before, is_over) = (look(), AtomicBool::new(false));
        std::thread::scope(|threads| {
            threads.spawn(|| self.keep_saving(world, &is_over));
            while look() == before && command.try_wait().unwrap().is_none() {
                std::thread::sleep(Duration::from_micros(100));
            }
            std::thread::sleep(Duration::from_micros(random(3000) as u64));
            let _ = (command.kill(), command.wait());
            is_over.store(true, Ordering::Relaxed);
        });
    }

    #[track_caller]
    fn assert_kept(&self, world: &World) {
        for (name, lines) in &self.0 {
            assert_eq!(Vec::from_iter(world.read(name).lines().filter(|it| it.starts_with("mine"))), *lines, "{name}");
        }
    }
}

fn start(mut command: Command) -> Child {
    command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
}

/// All but the files that the user saves.
fn the_rest(world: &World) -> String {
    let git = "git fsck --no-dangling && git log --format=%s && git ls-files -s && find .git -name '*.lock'";
    world.outside(&format!("ls -A && grep -r . --exclude='both*' --exclude='log*' -- * | sort && {git}")).ok().stdout
}

/// `land` starts what is to land the agent's work.
fn kills_lose_nothing(land: impl Fn(&World) -> Child) {
    let direct = repository();
    direct.outside(SET_UP).ok();
    let before = the_rest(&direct);
    direct.outside(WORK).ok();
    let after = the_rest(&direct);
    for _ in 0..rounds(3) {
        let (world, mut saves) = (repository(), Saves::default());
        world.outside(SET_UP).ok();
        saves.kill_half_way(&world, land(&world));
        let applied = world.run(&["apply"]);
        saves.assert_kept(&world);
        assert_eq!(the_rest(&world), after, "{applied:?}");
        let once = world.outside("grep -c agent both* log* | grep -v :1$").stdout;
        assert_eq!(once, "", "each must have the agent's line once: {applied:?}");

        saves.kill_half_way(&world, start(world.brig(&["undo"])));
        let undone = world.run(&["undo"]);
        saves.assert_kept(&world);
        assert_eq!(the_rest(&world), before, "{undone:?}");
    }
}

#[test]
fn a_kill_while_it_lands_or_undoes_loses_nothing() {
    kills_lose_nothing(|world| {
        // The lock holds the landing back until the agent is done, or for a few seconds.
        let held_back = format!("touch lock/index.lock && {WORK} && rm lock/index.lock");
        let mut jail = world.jail(&[], &format!("{held_back} && echo done"));
        let mut jail = jail.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        std::io::Read::read_exact(jail.stdout.as_mut().unwrap(), &mut [0; 5]).unwrap();
        jail
    });
}

#[test]
fn a_kill_while_it_applies_or_undoes_loses_nothing() {
    kills_lose_nothing(|world| {
        world.inside(&REVIEW, WORK).ok();
        start(world.brig(&["apply"]))
    });
}

#[test]
fn sessions_in_a_row_leave_nothing_behind() {
    let world = repository();
    let mark = world.mark();
    let session = |number: usize| {
        let work = format!("sleep {mark} & seq {number} 999 > a.txt; mkdir d; touch d/f; git add -A; git commit -qm x");
        world.inside(if number.is_multiple_of(2) { &[] } else { &REVIEW }, &work).ok();
        if !number.is_multiple_of(2) {
            world.run(&["apply"]).ok();
        }
        world.run(&["undo"]).ok();
    };
    let leftovers = || {
        world.inside(&[], "true").ok();
        world.run(&["clean", "--undo"]);
        let files =
            "find ~ $TMPDIR -name objects -prune -o -print | wc -l; git status --porcelain; git log --format=%s";
        world.outside(&format!("{files}; grep -c '{}' /proc/self/mountinfo", world.root.display())).stdout
    };
    (0..2).for_each(session);
    let first = leftovers();
    (0..rounds(4)).for_each(session);
    assert_eq!((leftovers(), marked_processes(&mark)), (first, Vec::new()));
}

#[test]
fn a_long_session_gathers_no_descriptors_and_no_files() {
    let world = repository();
    let mut shell = Shell::start(&world, &[]);
    let (launcher, record) = (shell.0.id(), world.records().remove(0));
    let count = || {
        let found = format!(
            "ls /proc/{launcher}/fd /proc/{launcher}/task; find {} -name objects -prune -o -print",
            record.display()
        );
        world.outside(&found).stdout.lines().count()
    };
    let mut turn = |number: usize| {
        shell.run(&format!("rm -rf d*; mkdir d{number}; echo {number} | tee a.txt > d{number}/f")).ok();
        eventually("the landing", || world.exists(&format!("d{number}/f")));
        world.write("mine", number.to_string());
        shell.sees(&format!("grep -x {number} mine"));
    };
    (0..2).for_each(&mut turn);
    let first = count();
    (2..2 + rounds(6)).for_each(&mut turn);
    eventually("as few as at first", || count() <= first);
    shell.finish().ok();
}
