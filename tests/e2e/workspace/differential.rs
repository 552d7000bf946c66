//! Random steps, by turns in the jail and on the host, end as the same steps do without brig.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use super::{Shell, repository};
use crate::harness::World;

/// Commits then have the same ids in both worlds.
const DATES: &str = "export GIT_AUTHOR_DATE='1700000000 +0000' GIT_COMMITTER_DATE='1700000000 +0000' GIT_EDITOR=true";
const SET_UP: &str = "mkdir -p d .vscode && seq 9 > d/a && echo 1 > .vscode/tasks.json && echo /ignored > .gitignore \
    && git add -A && git commit -qm more && git switch -qc y && echo 2 > .vscode/tasks.json && echo y > b \
    && git add -A && git commit -qm y && git switch -q main && echo mine > untracked && echo edit >> a.txt";
const STATE: &str = "find . -name .git -prune -o -printf '%p %y %m %l\\n' -type f -exec cksum {} + | sort; \
    git for-each-ref; git symbolic-ref -q HEAD; git rev-parse HEAD; git stash list --format='%H %gs'; git ls-files -st";

/// Few names, so that steps often meet.
fn path() -> impl Strategy<Value = String> {
    let name = prop::sample::select(&["a", "b", "d", "d", "'é c'", ".vscode", "ignored"][..]);
    prop::collection::vec(name, 1..3).prop_map(|parts| parts.join("/"))
}

fn step() -> impl Strategy<Value = String> {
    let branch = prop::sample::select(&["main", "x", "y", "x/z"][..]);
    (0..34, path(), path(), branch, 0..1000usize).prop_map(|(kind, a, b, branch, number)| match kind {
        0..=3 => format!("mkdir -p \"$(dirname {a})\"; echo {number} > {a}"),
        4 | 5 => format!("echo {number} >> {a}"),
        6 => format!("printf '\\0\\377{number}' > {a}"),
        7 => format!("rm -rf {a}"),
        8 => format!("rm -rf {a}; mkdir -p {a}"),
        9 | 10 => format!("mv -T {a} {b}"),
        11 => format!("rm -rf {a}; ln -s nowhere/{number} {a}"),
        12 => format!("chmod {} {a}", ["700", "755", "750"][number % 3]),
        13 => format!("[ -f {a} ] && ln -f {a} copy && mv copy {b} && cp {a} new && mv new {a}"),
        14 | 15 => format!("git add -A -- {a}"),
        16..=19 => format!("git add -A; git commit -qm {number}"),
        20 => format!("git switch -qc {branch}"),
        21 | 22 => format!("git switch -q {branch}"),
        23 => "git stash -qu".to_owned(),
        24 => format!("git stash {} -q", ["pop", "drop"][number % 2]),
        25 => format!("git merge -q {branch}"),
        26 => format!("git rebase -q {branch} || git rebase --abort"),
        27 => format!("git reset -q {} HEAD~{}", ["--hard", "--soft", "--mixed"][number % 3], number % 2),
        28 => format!("git branch -qD {branch}"),
        29 => format!("git tag -fam {number} v{}", number % 2),
        30 => "git gc -q".to_owned(),
        31 => format!("git mv {a} {b}"),
        32 => format!("git switch -q --detach {branch}"),
        _ => format!("git rm -rq --cached {a}"),
    })
}

/// Two worlds that are the same: one for brig, and one to compare it with.
fn worlds(ref_format: &str) -> [World; 2] {
    [(); 2].map(|()| {
        let world = repository();
        let start = format!(
            "rm -rf .git && GIT_DEFAULT_REF_FORMAT={ref_format} git init -q && git add -A && git commit -qm first"
        );
        world.outside(&format!("{DATES}; {start} && {SET_UP}")).ok();
        world
    })
}

fn state(world: &World) -> String {
    world.outside("git fsck --no-dangling --no-progress").ok();
    world.outside(STATE).stdout
}

/// Lands all that is held. It is no failure if nothing is.
fn apply(world: &World) {
    let ran = world.run(&["apply", "--protected"]);
    assert!(ran.code == 0 || ran.stderr.contains("no session holds changes"), "{ran:#?}");
}

fn check<S: Strategy>(seed: u8, steps: S, test: impl Fn(S::Value) -> Result<(), TestCaseError>) {
    let rounds = std::env::var("BRIG_TEST_ROUNDS").ok().and_then(|rounds| rounds.parse().ok());
    let config =
        Config { cases: rounds.unwrap_or(4), max_shrink_iters: 40, failure_persistence: None, ..Config::default() };
    TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32])).run(&steps, test).unwrap();
}

/// A turn is a few steps on one side. With `is_one_session` the jail stays up throughout.
fn by_turns(seed: u8, flags: &[&str], ref_format: &str, is_one_session: bool) {
    check(seed, prop::collection::vec(prop::collection::vec(step(), 1..5), 4..9), |turns| {
        let [world, direct] = worlds(ref_format);
        let mut shell = is_one_session.then(|| Shell::start(&world, flags));
        for (number, steps) in turns.iter().enumerate() {
            let script = format!("{DATES}; {}; true", steps.join("; "));
            direct.outside(&script).ok();
            match &mut shell {
                _ if number % 2 == 1 => world.outside(&script).ok(),
                Some(shell) => shell.run(&script).ok(),
                None => world.inside(flags, &script).ok(),
            };
            apply(&world);
            prop_assert_eq!(state(&world), state(&direct), "on the host, after turn {}", number);
        }
        let seen = shell.as_mut().map_or_else(|| world.inside(flags, STATE), |shell| shell.run(STATE));
        prop_assert_eq!(seen.stdout, state(&direct), "in the jail");
        shell.map(|shell| shell.finish().ok().never_shows("held back"));
        prop_assert_eq!(state(&world), state(&direct), "at the end");
        Ok(())
    });
}

#[test]
fn in_one_session() {
    by_turns(1, &[], "files", true);
}

#[test]
fn in_one_review() {
    by_turns(2, &["--review"], "files", true);
}

#[test]
fn in_a_session_each() {
    by_turns(3, &[], "files", false);
}

#[test]
fn in_a_review_each_with_a_reftable() {
    by_turns(4, &["--review"], "reftable", false);
}

#[test]
fn undo_restores_files_refs_and_staged_entries() {
    check(
        5,
        (prop::collection::vec(prop::collection::vec(step(), 1..6), 1..5), any::<bool>()),
        |(turns, is_review)| {
            let [world, direct] = worlds("files");
            let mut shell = Shell::start(&world, &["--review"][..usize::from(is_review)]);
            for steps in turns {
                shell.run(&format!("{DATES}; {}; date +%N >> last", steps.join("; "))).ok();
                apply(&world);
            }
            shell.finish().ok();
            prop_assert_ne!(state(&world), state(&direct));
            world.run(&["undo"]).ok();
            prop_assert_eq!(state(&world), state(&direct));
            Ok(())
        },
    );
}
