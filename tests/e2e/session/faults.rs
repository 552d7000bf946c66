//! An agent or a host that misbehaves. The transcript stays one valid document, and nothing is left.

use std::process::Stdio;

use serde_json::json;

use super::with_agent;
use crate::harness::{Ran, Run, World, marked_processes};

const RESULT: &str = r#"echo '{"type":"result","subtype":"success","num_turns":1}'"#;

fn says(text: &str) -> String {
    json!({"type": "assistant", "message": {"content": [{"type": "text", "text": text}]}}).to_string()
}

#[track_caller]
fn ends(agent: &str, code: i32) -> Ran {
    let world = World::new();
    let mark = world.mark();
    let ran = with_agent(
        &world,
        if code == 6 { "prompt: go\ntimeout: 2" } else { "prompt: go" },
        &format!("sleep {mark} </dev/null >/dev/null 2>&1 &\n{agent}"),
    )
    .ran()
    .exits(code);
    assert_eq!(
        (ran.transcript().0["exit_code"].as_i64(), ran.transcript().texts("user")),
        (Some(code.into()), vec!["go"])
    );
    assert_eq!(marked_processes(&mark), [""; 0]);
    ran
}

#[test]
fn a_crash_is_an_error_with_the_agents_last_words() {
    ends("printf 'out of \\033[2Jluck' >&2; kill -SEGV $$", 2).says("exit code 139").says("luck").never_shows("\u{1b}");
    ends("exit 0", 2).says("left before the session was over");
}

#[test]
fn silence_meets_the_timeout_and_keeps_what_was_said() {
    assert_eq!(
        ends(&format!("echo '{}'; kill -STOP $$", says("Halfway")), 6).transcript().texts("assistant"),
        ["Halfway"]
    );
}

#[test]
fn an_agent_that_lingers_after_its_result_is_ended() {
    ends(&format!("{RESULT}; wait"), 0);
}

#[test]
fn junk_is_left_out_and_an_endless_line_is_refused() {
    let odd = r#"[1] {"type":7} {"type":"assistant","message":{"content":[{"type":"tool_use","input":5},null]}} {"type":"control_request","request":[]}"#;
    ends(&format!("head -c 3000000 /dev/urandom; echo; echo '{odd}' | tr ' ' '\\n'; {RESULT}"), 0).says("not JSON");
    ends("yes junk", 6);
    ends("cat /dev/zero", 2).says("a line over the limit of 64 MiB");
    ends(r#"yes '{"type":"control_request","request":{"subtype":"can_use_tool"}}'"#, 2)
        .says("does not read the answers");
}

#[test]
fn half_a_surrogate_pair_does_not_lose_the_entry() {
    let line = says("cut HERE, whole PAIR, slash \\ud83d").replace("HERE", "\\ud83d").replace("PAIR", "\\ud83d\\ude00");
    assert_eq!(
        ends(&format!("printf '%s\\n' '{line}'; {RESULT}"), 0).transcript().texts("assistant"),
        ["cut \u{fffd}, whole 😀, slash \\ud83d"]
    );
}

#[test]
fn memory_stays_flat_over_a_stream_of_100_mb() {
    let world = World::new();
    let call = json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "id": "ID", "name": "Bash", "input": {"command": "x".repeat(20_000)}}]}});
    let agent = format!(
        "seq 5000 | awk '{{ line = ARGV[1]; sub(/ID/, $0, line); print line }} BEGIN {{ ARGC = 1 }}' '{call}'; touch sent; sleep 1; {RESULT}"
    );
    let mut launcher =
        with_agent(&world, "prompt: go", &agent).args(["--workdir", "."]).stdout(Stdio::null()).spawn().unwrap();
    while !world.exists("sent") {
        assert!(launcher.try_wait().unwrap().is_none());
        std::thread::sleep(std::time::Duration::from_millis(20));
    }
    let peak = world.outside(&format!("awk '/RssAnon/ {{print $2}}' /proc/{}/status", launcher.id())).ok().stdout;
    assert!(peak.trim().parse::<u32>().unwrap() < 12_000, "{peak} KiB");
    assert!(launcher.wait().unwrap().success());
    assert!(world.records()[0].join("transcript.jsonl").metadata().unwrap().len() > 100_000_000);
}

#[test]
fn a_closed_or_full_stdout_ends_the_session_with_an_error() {
    let world = World::new();
    let mark = world.mark();
    let mut command = with_agent(&world, "prompt: go", &format!("yes '{}' {mark} | cut -d ' ' -f 1", says("More")));
    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    for stdout in [Stdio::from(closed), std::fs::File::create("/dev/full").unwrap().into()] {
        command.stdout(stdout).ran().exits(2).says("cannot write the transcript");
        assert_eq!(marked_processes(&mark), [""; 0]);
    }
    assert!(
        std::fs::read_to_string(world.records()[0].join("transcript.jsonl")).unwrap().contains(r#""status":"error""#)
    );
}

#[test]
fn a_disk_that_fills_up_loses_no_part_of_the_transcript_on_stdout() {
    let world = World::new();
    let session = with_agent(
        &world,
        "prompt: go",
        &format!("cat /dev/zero > ~/fill; yes '{}' | head -n 2000; {RESULT}", says("More")),
    );
    let state = world.path("~/state");
    std::fs::create_dir(&state).unwrap();
    let mut command = world.with_mounts("mount -t tmpfs -o size=1m tmpfs ~/state", &session);
    command.env("XDG_STATE_HOME", &state);
    let transcript = command.ran().ok().transcript();
    assert_eq!((transcript.texts("assistant").len(), &transcript.0["transcript_incomplete"]), (2000, &json!(true)));
}

#[test]
fn a_reader_that_stalls_stops_neither_the_time_limit_nor_a_signal() {
    let world = World::new();
    let mark = world.mark();
    let mut command =
        with_agent(&world, "prompt: go\ntimeout: 2", &format!("touch started; sleep {mark} & yes '{}'", says("More")));
    let mut launcher = command.arg("--workdir=.").stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    crate::harness::eventually("the start", || world.exists("started"));
    crate::harness::eventually("the time limit", || {
        std::fs::read_to_string(world.records()[0].join("transcript.jsonl"))
            .is_ok_and(|copy| copy.contains("timed_out"))
    });
    assert_eq!(marked_processes(&mark), [""; 0]);
    crate::harness::eventually("the end", || {
        crate::harness::signal(&launcher, nix::sys::signal::Signal::SIGTERM);
        launcher.try_wait().unwrap().is_some()
    });
    launcher.wait().unwrap();
}
