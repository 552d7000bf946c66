//! A store that release feab073 wrote opens whole. tests/fixtures/write-feab073.py says what it holds.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use base64::Engine;
use rustix::fs::{AtFlags, CWD, FileType, Mode, Timespec, Timestamps};
use serde_json::Value;

use crate::harness::mock::Mock;
use crate::harness::{Ran, Run, World, repo};

/// The sessions, oldest first.
const SCRIPTED: usize = 0;
const STOPPED_EARLY: usize = 2;
const CONVERSATION: usize = 3;
const SWEPT: usize = 4;
const REVIEWED: usize = 5;

fn unpack(entry: &Value, path: &Path) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    if let Some(text) = entry["text"].as_str() {
        fs::write(path, text).unwrap();
    } else if let Some(encoded) = entry["base64"].as_str() {
        fs::write(path, base64::prelude::BASE64_STANDARD.decode(encoded).unwrap()).unwrap();
    } else if let Some(target) = entry["link"].as_str() {
        std::os::unix::fs::symlink(target, path).unwrap();
    } else if entry["whiteout"] == true {
        rustix::fs::mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0).unwrap();
    } else {
        fs::create_dir_all(path).unwrap();
    }
    if !path.is_symlink() {
        fs::set_permissions(path, fs::Permissions::from_mode(entry["mode"].as_u64().unwrap() as u32)).unwrap();
    }
    let ns = entry["modified_ns"].as_i64().unwrap();
    let time = Timespec { tv_sec: ns / 1_000_000_000, tv_nsec: ns % 1_000_000_000 };
    let times = Timestamps { last_access: time, last_modification: time };
    rustix::fs::utimensat(CWD, path, &times, AtFlags::SYMLINK_NOFOLLOW).unwrap();
}

/// Held changes know the user's files by inode and ctime, which only the kernel can choose.
fn give_new_inodes(file: &Path) {
    let mut changes: Value = serde_json::from_slice(&fs::read(file).unwrap()).unwrap();
    for change in changes["content"]["list"].as_array_mut().unwrap().iter_mut().filter(|it| !it["old"].is_null()) {
        let now = fs::symlink_metadata(change["path"].as_str().unwrap()).unwrap();
        change["old"]["inode"] = now.ino().into();
        change["old"]["changed_ns"] = (now.ctime() * 1_000_000_000 + now.ctime_nsec()).into();
    }
    fs::write(file, changes.to_string()).unwrap();
}

/// A world with the store, and the ids of its sessions.
fn stored() -> (World, Vec<String>) {
    let world = World::new();
    let root = world.root.to_str().unwrap();
    let lines = fs::read_to_string(repo("tests/fixtures/feab073.jsonl")).unwrap();
    let lines =
        lines.replace("{{root}}", root).replace("{{-root-}}", &root.replace(|c: char| !c.is_alphanumeric(), "-"));
    for entry in lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        unpack(&entry, &world.root.join(entry["path"].as_str().unwrap()));
    }
    // However old the records have grown, none is due to be pruned.
    world.write("~/.local/state/brig/pruned", "\n");
    let records = world.records();
    [SWEPT, REVIEWED].iter().for_each(|held| give_new_inodes(&records[*held].join("changes.json")));
    let ids = records.iter().map(|record| record.to_str().unwrap().rsplit('-').next().unwrap().to_owned()).collect();
    (world, ids)
}

fn at_home(world: &World, line: &str) -> Ran {
    world.brig(&Vec::from_iter(line.split(' '))).current_dir(&world.home).ran()
}

#[test]
fn ps_log_and_report_show_every_session() {
    let (world, ids) = stored();
    let listing = world.run(&["ps"]).ok().stdout;
    for (session, state, task, event, part_of_page) in [
        (SCRIPTED, "exit 0", "Write a greeting", "POST /v1/messages", "echo hello | tee greeting"),
        (STOPPED_EARLY, "exit 7", "Stop early", "POST /v1/messages", "max_turns"),
        (CONVERSATION, "exit 0", "The word is pelican", "POST /v1/messages", "POST /v1/messages"),
        (SWEPT, "held", "echo use nix", "blocked.test:443", "api/.env"),
        (REVIEWED, "held", "echo two", "", "draft"),
    ] {
        let id = &ids[session];
        assert!(listing.lines().any(|line| [id, state, task].iter().all(|it| line.contains(it))), "{id}\n{listing}");
        world.run(&["log", id]).ok().prints(event);
        world.run(&["report", id, "--out", "-"]).ok().prints(task).prints(part_of_page);
    }
    for (id, record) in ids.iter().zip(world.records()) {
        let events =
            |text: String| text.lines().map(|line| serde_json::from_str(line).unwrap()).collect::<Vec<Value>>();
        let kept = events(fs::read_to_string(record.join("audit.jsonl")).unwrap_or_default());
        let shown = events(world.run(&["log", id, "--json"]).ok().stdout);
        assert_eq!(shown.len(), kept.len());
        shown.iter().zip(&kept).for_each(|(shown, kept)| assert_has_all(shown, kept));
    }
}

/// `shown` has each field of `kept`, and may have more.
#[track_caller]
fn assert_has_all(shown: &Value, kept: &Value) {
    kept.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&shown[key], value, "{key} of {shown}"));
}

#[test]
fn held_changes_show_and_land() {
    let (world, ids) = stored();
    world.run(&["diff", &ids[SWEPT]]).ok().prints("+use nix").prints("+KEY=only-copy");
    let diff = world.run(&["diff", &ids[REVIEWED]]).ok().prints("+two").prints("-one").prints("+draft");
    diff.prints("+edited").prints("refs/heads/main");
    [REVIEWED, SWEPT].iter().for_each(|held| drop(world.run(&["apply", "-s", &ids[*held]]).ok()));
    let look = "git fsck && git log --format=%s && git status --porcelain && cat link notes .envrc api/.env && ls";
    assert_eq!(
        world.outside(look).ok().stdout,
        "agent\nfirst\n?? .envrc\n?? api/\n?? notes\none\ntwo\ndraft\nuse nix\nKEY=only-copy\napi\nedited\nlink\nnotes\n"
    );
    world.run(&["ps"]).ok().never_shows("held");
}

#[test]
fn a_conversation_resumes() {
    let ((world, ids), model) = (stored(), Mock::model([]));
    model.upstream_of(world.brig(&["resume", &ids[CONVERSATION], "-p", "Which word?"])).ran().ok();
    let sent = model.requests().pop().unwrap().body;
    ["The word is pelican", "I will remember it.", "Which word?"]
        .iter()
        .for_each(|it| assert!(sent.contains(it), "{it}"));
}

#[test]
fn a_recording_plays() {
    let (world, _) = stored();
    let ran = at_home(&world, "session scenarios/greet.yaml --script recording.yaml").ok();
    ran.prints("text: hello").prints("It is written.").prints("- greeting");
}

#[test]
fn a_batch_is_reported_compared_and_not_redone() {
    let (world, ids) = stored();
    let runs = || world.outside("cksum ~/results/runs/*/* | sed 's| /.*/| |' | sort").ok().stdout;
    let by_scenario = |summary: &str| {
        let summary: Value = serde_json::from_str(summary).unwrap();
        BTreeMap::from_iter(
            summary["runs"].as_array().unwrap().iter().map(|run| (run["scenario"].to_string(), run.clone())),
        )
    };
    let (before, kept) = (runs(), by_scenario(&world.read("~/results/summary.json")));
    let shown =
        by_scenario(&at_home(&world, "batch scenarios --script recording.yaml --out results --json").exits(3).stdout);
    assert_eq!((runs(), world.records().len(), shown.len()), (before, ids.len(), 2));
    for (scenario, mut run) in kept {
        // A run's folder is renamed, and its key with it.
        run.as_object_mut().unwrap().remove("key");
        assert_has_all(&shown[&scenario], &run);
    }

    let page = at_home(&world, "report results --out -").ok().prints("scenarios/short.yaml").prints("max_turns");
    page.prints("echo hello | tee greeting").prints("It is written.").prints("POST /v1/messages");
    at_home(&world, "batch scenarios --script recording.yaml --out today").exits(3);
    at_home(&world, "compare results today").ok().prints("scenarios/greet.yaml").prints("scenarios/short.yaml");
}
