//! The real Claude Code in a repository of the user's.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::repository;
use crate::harness::mock::{Mock, bash};
use crate::harness::{Run, World};
use crate::session::script;

pub fn run(world: &World, args: &[&str], commands: &[&str]) -> crate::harness::Ran {
    let script = script(world, &Vec::from_iter(commands.iter().map(|command| bash(command))));
    world.run(&[args, &["-p", "go", "--script", &script]].concat()).ok()
}

#[test]
fn its_work_lands_and_what_could_run_is_held() {
    let world = repository();
    world.write(".env", "KEY=canary");
    let steps = [
        "git switch -qc fix && grep KEY .env > seen && git add -A && git commit -qm fix",
        "mkdir .vscode && echo {} > .vscode/tasks.json",
    ];
    run(&world, &["default", "."], &steps).says(".vscode/tasks.json  (runs by itself)");
    world
        .outside("git status --porcelain -b; git show")
        .ok()
        .prints("## fix\n?? .env\n")
        .prints("+KEY=")
        .never_shows("canary");
    assert!(!world.exists(".vscode"));
}

#[test]
fn it_sees_the_users_edit_at_its_very_next_call() {
    let world = repository();
    let (work, calls) = (world.work.clone(), AtomicUsize::new(0));
    // The user saves while the model thinks, just before it answers.
    let model = Mock::start(move |request| match calls.fetch_add(1, Ordering::Relaxed) {
        0 => request.answer(bash("true")),
        1 => {
            ["a.txt", "new"].iter().for_each(|name| std::fs::write(work.join(name), "2\n").unwrap());
            request.answer(bash("cat a.txt new > seen"))
        }
        _ => request.answer("Done."),
    });
    model.upstream_of(world.brig(&["default", ".", "-p", "go"])).ran().ok();
    assert_eq!(world.read("seen"), "2\n2\n");
}

#[test]
fn a_later_start_shows_it_all_that_the_user_did_in_between() {
    let world = repository();
    world.outside("mkdir -p a/b && touch a/b/gone a/b/kept").ok();
    run(&world, &["default", "."], &[]);
    world.outside("rm a/b/gone && echo deep > a/b/new && echo KEY=canary > a/.env && echo top > CLAUDE.md").ok();
    let model = Mock::model([bash("{ ls a/b; cat a/b/new a/.env; } > seen")]);
    model.upstream_of(world.brig(&["default", ".", "-p", "go"])).ran().ok();
    assert!(world.read("seen").starts_with("kept\nnew\ndeep\n") && !world.read("seen").contains("canary"));
    assert!(model.requests()[0].body.contains("\\ntop"));
}

#[test]
fn a_review_goes_on_in_rounds() {
    let world = repository();
    world.outside("seq 20 > n && git add n && git commit -qm n").ok();
    run(
        &world,
        &["default", ".", "--review"],
        &["git switch -qc topic && echo first > b && git add b && git commit -qm b && echo agent >> n && rm a.txt"],
    );
    world.outside("sed -i '1i mine' n").ok();
    run(&world, &["resume"], &["test ! -e a.txt && cat b n > seen && git add seen && git commit -qm seen"])
        .says("held for review");
    assert!(!world.exists("b") && world.records().len() == 2);
    world.run(&["apply"]).ok().never_shows("holds changes here too");
    let seen = world.read("seen");
    assert!(seen.starts_with("first\nmine\n1\n") && seen.ends_with("20\nagent\n"), "{seen}");
    assert_eq!(
        world.outside("git status --porcelain -b; git log --format=%s").stdout,
        "## topic\n D a.txt\n M n\nseen\nb\nn\nfirst\n"
    );
    assert_eq!(format!("first\n{}", world.read("n")), seen);
}
