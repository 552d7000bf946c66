//! Changes that the first release held, in version 1 of the format.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use serde_json::{Value, json};

use super::repository;
use crate::harness::World;

const RECORD: &str = "~/.local/state/brig/sessions/1700000000000-0123abcd";

fn node(path: &Path) -> Value {
    path.symlink_metadata().map_or(Value::Null, |it| {
        json!({
            "kind": if it.is_dir() { "folder" } else { "file" }, "mode": it.mode() & 0o777, "size": it.size(),
            "owner": [it.uid(), it.gid()], "device": it.dev(), "inode": it.ino(),
            "modified_ns": it.mtime() * 1_000_000_000 + it.mtime_nsec(), "changed_ns": it.ctime() * 1_000_000_000 + it.ctime_nsec(),
        })
    })
}

/// Stores what `script` does to a clone of the folder as that release did, in a layer of this `form`.
fn hold(world: &World, form: &str, script: &str) {
    let dir = world.path(&format!("{RECORD}/{}/0", if form == "held" { "held" } else { "review" }));
    let top = dir.join(match form {
        "held" => "",
        "overlay" => "overlay/upper",
        _ => "clone/work",
    });
    let differing = format!(
        "mkdir -p {0} && cp -a . {0} && (cd {0} && {script}) >&2 && for f in $( (find . && cd {0} && find .) | sort -u); do \
         {{ [ -d $f -a -d {0}/$f ] || cmp -s $f {0}/$f; }} || echo ${{f#./}}; done",
        top.display()
    );
    let paths = world.outside(&differing).ok().stdout;
    let change = |path: &str| json!({"path": world.path(path), "old": node(&world.path(path)), "new": node(&top.join(path)), "stale": false, "runs": false});
    let layer = json!({"root": world.work, "dir": dir, "form": form, "started_ns": 0});
    let changes =
        json!({"version": 1, "content": {"list": Vec::from_iter(paths.lines().map(change)), "layers": [layer]}});
    world.write(&format!("{RECORD}/changes.json"), changes.to_string());
    let facts = json!({
        "version": 1, "id": "0123abcd", "kind": "exec", "started_ms": 1_700_000_000_000u64, "workspace": world.work, "title": "x",
        "review": form != "held", "profile": null, "home": null, "ended_ms": 1_700_000_001_000u64, "exit_code": 0,
    });
    world.write(&format!("{RECORD}/record.jsonl"), facts.to_string());
}

#[test]
fn a_review_still_shows_and_applies() {
    for form in ["overlay", "clone"] {
        let world = repository();
        hold(
            &world,
            form,
            "git switch -qc topic && git mv a.txt b && echo two >> b && git commit -qam agent && echo x > .envrc",
        );
        world.run(&["diff"]).ok().prints("+two").prints(".envrc: runs by itself").prints("refs/heads/topic");
        world.run(&["apply"]).ok().says("--protected");
        assert_eq!(
            world.outside("git fsck; git status --porcelain -b; git log -1 --format=%s; cat b").stdout,
            "## topic\nagent\none\ntwo\n"
        );
        world.run(&["apply", "--protected"]).ok();
        assert_eq!(world.read(".envrc"), "x\n");
    }
}

#[test]
fn what_the_user_did_since_is_not_overwritten() {
    let world = repository();
    hold(&world, "overlay", "echo agent > a.txt && git commit -qam agent && echo new > c");
    world.outside("echo mine > a.txt && git commit -qam mine").ok();
    world.run(&["apply"]).exits(1).says("refs/brig/0123abcd/main");
    let look =
        "git status --porcelain; cat a.txt; git log -1 --format=%s; git log -1 --format=%s refs/brig/0123abcd/main";
    assert_eq!(world.outside(look).stdout, "mine\nmine\nagent\n");
    world.run(&["apply", "c"]).ok();
    assert_eq!(world.read("c"), "new\n");
}

#[test]
fn swept_files_go_back_and_survive_a_discard() {
    for commands in [&[&["apply"][..]][..], &[&["clean", "--discard"], &["undo"]]] {
        let world = repository();
        hold(&world, "held", "mkdir api && echo KEY=only-copy > api/.env");
        world.run(&["diff"]).ok().prints("+KEY=only-copy");
        commands.iter().for_each(|args| drop(world.run(args).ok()));
        assert_eq!(world.read("api/.env"), "KEY=only-copy\n");
    }
}
