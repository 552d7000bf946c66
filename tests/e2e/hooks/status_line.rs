use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use serde_json::json;

use super::*;

fn line(world: &World, folder: &str) -> String {
    let payload = json!({"model": {"id": "claude-opus-5-6"}, "workspace": {"current_dir": world.path(folder)},
        "context_window": {"used_percentage": 49.6}});
    let ran = world.brig(&["claude", "status-line"]).env("NO_COLOR", "1").fed(&payload.to_string()).ok();
    ran.stdout.trim_end().into()
}

/// A repository whose branch follows one of another name, at a remote that is not `origin`.
fn repository() -> World {
    let world = World::new();
    world.write("~/.gitconfig", "[user]\nname=T\nemail=t@example.com\n[protocol \"file\"]\nallow=always\n");
    let script = "git init -qb main; mkdir -p d/e é; for f in a b d/a d/e/a 'é/x y'; do seq -f \"$f %g\" 20 >\"$f\"; done
        echo '*.log' >.gitignore; git add .; git commit -qm first; git remote add up ../up.git
        git update-ref refs/remotes/up/trunk HEAD; git update-ref refs/remotes/origin/main HEAD; git branch -qu up/trunk";
    world.outside(script).ok();
    world
}

/// The marks that `git status` implies.
fn gits_marks(world: &World) -> String {
    let status = world.outside("git --no-optional-locks status --porcelain=v2 -b").ok().stdout;
    let mut counts = [0; 4];
    for line in status.lines() {
        match line.split(' ').collect::<Vec<_>>()[..] {
            ["#", "branch.ab", ahead, behind] => {
                (counts[2], counts[3]) = (ahead[1..].parse().unwrap(), behind[1..].parse().unwrap())
            }
            ["1" | "2", state, ..] => {
                state.chars().zip(&mut counts).for_each(|(c, count)| *count += usize::from(c != '.'))
            }
            ["u" | "?", ..] => counts[1] += 1,
            _ => {}
        }
    }
    let marks =
        "+~↑↓".chars().zip(counts).filter(|(_, count)| *count > 0).map(|(sign, count)| format!("{sign}{count}"));
    (counts[..2] == [0, 0]).then(|| "✓".into()).into_iter().chain(marks).collect::<Vec<_>>().join(" ")
}

fn our_marks(world: &World) -> String {
    line(world, ".").rsplit(" | ").next().unwrap().split_once(' ').unwrap().1.into()
}

#[test]
fn it_shows_bar_model_path_and_branch() {
    let world = repository();
    assert_eq!(line(&world, "d/e"), "█████████▌░░░░░░│░░░ 50% | O5.6 | work/d/e | main ✓");
    assert!(line(&world, "~/").ends_with("| O5.6 | ~"));
    world.outside("git checkout -q --detach").ok();
    let coloured = world.brig(&["claude", "status-line"]).env("BRIG_PROFILE", "shop").fed("{}").ok();
    coloured.prints("\x1b[38;2;164;125;255;1mHEAD\x1b[0m").prints("jail:shop");
}

#[test]
fn names_cannot_drive_the_terminal() {
    let world = World::new();
    world.write("a\x1b[2J\nb/file", "");
    assert!(line(&world, "a\x1b[2J\nb").ends_with(r"~/work/a\u{1b}[2J\nb"));
}

#[test]
fn an_unreadable_index_is_not_shown_as_clean() {
    let world = repository();
    for junk in ["", "DIRC", &"x".repeat(200)] {
        world.write(".git/index", junk);
        assert_eq!(our_marks(&world), "?");
    }
}

#[test]
fn it_runs_nothing_that_the_config_names_and_writes_nothing() {
    let world = repository();
    let trap = world.write_program("~/trap", "#!/bin/sh\ntouch ~/ran\nexit 1\n");
    world.write(".gitattributes", "* filter=f diff=f\n");
    let keys = "filter.f.clean diff.f.textconv core.fsmonitor";
    world
        .outside(&format!(
            "for key in {keys}; do git config $key {trap}; done; touch -d 2001-01-01 a; touch .git/index.lock"
        ))
        .ok();
    let state = || world.outside("ls -liR --full-time .git").ok().stdout;
    let before = state();
    assert_eq!(our_marks(&world), "~1");
    assert!(!world.exists("~/ran") && state() == before);
    world.outside("git status; test -e ~/ran").ok();
}

#[test]
fn it_runs_no_filter_of_a_submodules_or_for_a_rename() {
    let world = repository();
    let trap = world.write_program("~/trap", "#!/bin/sh\ntouch ~/ran\nexit 1\n");
    world
        .outside(
            "git clone -q . ../lib && git submodule -q add ../lib && seq 50 > long && git add -A && git commit -qm lib",
        )
        .ok();
    world.outside("git mv long longer && echo 51 >> longer && git add longer && touch -d 2001-01-01 lib/a").ok();
    for folder in [".git", ".git/modules/lib"] {
        world.write(&format!("{folder}/info/attributes"), "* filter=f diff=f\n");
        let drivers = format!(
            "[Filter \"f\"]\nclean = {trap}\nsmudge = {trap}\n[diff.f]\ntextconv = {trap}\n[include]\npath = ~/more\n"
        );
        world.write(&format!("{folder}/config"), world.read(&format!("{folder}/config")) + &drivers);
    }
    world.write("~/more", format!("[filter.f]\nclean = {trap}\n"));
    assert_eq!(our_marks(&world), "+1 ↑1");
    assert!(!world.exists("~/ran"));
    world.outside("git status; test -e ~/ran").ok();
}

#[test]
fn unusual_repositories_agree_with_git() {
    for script in [
        "git config core.autocrlf true; rm a; git checkout -q a; touch -d 2001-01-01 a",
        "git config core.fileMode false; chmod +x a",
        "git config status.showUntrackedFiles all; mkdir n; touch n/1 n/2 n/3.log",
        "git config status.showUntrackedFiles no; touch n",
        "git config status.renames false; git mv a c",
        "git sparse-checkout set --sparse-index d; echo x >>d/a; git add d/a",
        "git update-index --split-index; echo x >>a; git add a; rm b",
        "git update-index --index-version 4 --assume-unchanged a; echo x >>a; echo x >>b",
        "git branch other; git branch -qu other; git commit -qm x --allow-empty",
        "git commit -qm x --allow-empty; git update-ref -d refs/remotes/up/trunk",
        "git checkout -qb o; echo o >a; git commit -qam o; git checkout -q main; echo m >a; git commit -qam m; ! git merge o",
        "git clone -q . ../lib; git submodule -q add ../lib; git commit -qm lib",
        "git clone -q . ../lib; git submodule -q add ../lib; git commit -qm lib; touch lib/new",
        "git init -q nested; mkdir -p empty/too; mkfifo pipe; touch n; git add -N n",
        "mv d ../moved; ln -s ../moved d",
        "rm .git/index",
        "rm -rf .git; git init -q --object-format=sha256; git add .; git commit -qm x; touch a; echo x >>b",
        "cd ..; mv work main; git -C main worktree add -q ../work; echo x >>work/a",
        "mkdir many; cd many; seq 2500 | xargs touch; git add .; git commit -qm x; rm 7 2400; echo x >999; touch new",
    ] {
        let world = repository();
        world.outside(&format!("set -e; {script}")).ok();
        assert_eq!(our_marks(&world), gits_marks(&world), "{script}");
    }
}

#[test]
fn generated_states_agree_with_git() {
    let path =
        prop::sample::select(&["a", "b", "d", "d/a", "d/e", "d/e/a", "d.x", "é/x y", "n/e/w", "n/x.log", "c"][..]);
    let step = prop::sample::select(
        &[
            "mkdir -p \"$(dirname \"$p\")\"; seq -f \"$p %g\" 20 >\"$p\"",
            "test -f \"$p\" && echo more >>\"$p\"",
            "test -f \"$p\" && tr 1 2 <\"$p\" >../swap && cat ../swap >\"$p\"",
            "touch -c \"$p\"",
            "chmod +x \"$p\"",
            "rm -rf \"$p\"",
            "rm -rf \"$p\"; ln -s nowhere \"$p\"",
            "mv \"$p\" \"$q\"",
            "git mv \"$p\" \"$q\"",
            "git add \"$p\"",
            "git add -A",
            "git rm -rq --cached \"$p\"",
            "git commit -qm c --allow-empty",
            "git reset -q --soft HEAD~",
            "git update-ref refs/remotes/up/trunk $(git commit-tree -p up/trunk -m u HEAD^{tree})",
            "git merge -q -s ours --no-edit up/trunk",
            "git gc -q",
        ][..],
    );
    let steps = prop::collection::vec((step, path.clone(), path), 25);
    let config = Config {
        cases: 16,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        max_shrink_iters: 0,
        ..Config::default()
    };
    let check = |steps: Vec<(&str, &str, &str)>| {
        let world = repository();
        for (step, p, q) in steps {
            // A step that does not fit the state fails, and leaves a state like any other.
            world.command("sh").args(["-c", step]).env("p", p).env("q", q).ran();
            prop_assert_eq!(our_marks(&world), gits_marks(&world), "{}", world.outside("git status -sb").stdout);
        }
        Ok(())
    };
    TestRunner::new(config).run(&steps, check).unwrap();
}
