//! Random edits under `--review`, once applied, equal the same edits made directly.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngAlgorithm, TestRng, TestRunner};

use crate::harness::{Run, World};
use crate::repository::snapshot;

/// Few names, so that edits often meet.
fn path() -> impl Strategy<Value = String> {
    let name = prop::sample::select(&["a", "b", "'é c'"][..]);
    prop::collection::vec(name, 1..4).prop_map(|parts| parts.join("/"))
}

fn edit() -> impl Strategy<Value = String> {
    (0..14, path(), path(), 0..1000usize).prop_map(|(kind, a, b, number)| match kind {
        0 | 1 => format!("mkdir -p \"$(dirname {a})\"; echo {number} > {a}"),
        2 => format!("echo {number} >> {a}"),
        3 => format!("printf '\\0\\377{number}' > {a}"),
        4 => format!("rm -rf {a}"),
        5 => format!("mkdir -p {a}"),
        6 => format!("rm -rf {a}; mkdir {a}"),
        // Without the first test, `mv` would act differently on a folder that an overlay makes it copy.
        7 | 8 => format!("[ -e {b} -o -L {b} ] || case {b}/ in {a}/*) ;; *) mv -T {a} {b};; esac"),
        9 => format!("rm -rf {a}; ln -s nowhere/{number} {a}"),
        10 => format!("chmod {} {a}", ["700", "755", "750", "711"][number % 4]),
        11 => format!("[ -f {a} ] && chmod {} {a}", ["444", "600", "400"][number % 3]),
        12 => format!("[ -f {a} ] && cp {a} {b}"),
        _ => format!(": | tee {a}"),
    })
}

/// Records that lie in the workspace rule out an overlay, so the folder is cloned.
fn check(seed: u8, cloned: bool) {
    let config = Config { cases: 20, max_shrink_iters: 60, failure_persistence: None, ..Config::default() };
    let mut runner = TestRunner::new_with_rng(config, TestRng::from_seed(RngAlgorithm::ChaCha, &[seed; 32]));
    let script = || prop::collection::vec(edit(), 5..25).prop_map(|edits| edits.join("\n") + "\ntouch end");
    let result = runner.run(&(script(), script()), |(before, edits)| {
        let (world, direct) = (World::new(), World::new());
        let state = if cloned { world.path("state") } else { world.path("~/state") };
        let edits = edits + "ed";
        world.outside(&before).ok();
        direct.outside(&format!("{before}\n{edits}")).ok();
        world.jail(&["--review"], &edits).env("XDG_STATE_HOME", &state).ran().ok();
        let forms = world.command("sh").args(["-c", "ls \"$0\"/brig/sessions/*/review/0"]).arg(&state).ran();
        forms.prints(if cloned { "clone" } else { "overlay" });
        world.brig(&["diff"]).env("XDG_STATE_HOME", &state).ran().ok();
        world.brig(&["apply"]).env("XDG_STATE_HOME", &state).ran().ok();
        std::fs::remove_dir_all(&state).unwrap();
        prop_assert_eq!(snapshot(&world), snapshot(&direct));
        Ok(())
    });
    result.unwrap();
}

#[test]
fn through_an_overlay() {
    check(1, false);
}

#[test]
fn through_a_clone() {
    check(2, true);
}
