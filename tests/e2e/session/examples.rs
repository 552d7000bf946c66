//! Every example runs, with its model script.

use serde_json::json;

use super::{Transcript, completed};
use crate::harness::{World, repo};

fn example(world: &World, name: &str, flags: &[&str]) -> Transcript {
    let mut command = world.brig(&["session"]);
    command
        .arg(repo(&format!("examples/{name}.yaml")))
        .arg("--script")
        .arg(repo(&format!("examples/scripts/{name}.yaml")))
        .args(flags);
    let transcript = completed(command);
    assert!(transcript.0.get("warnings").is_none(), "{}", transcript.0);
    transcript
}

#[test]
fn simple_writes_and_runs_a_script() {
    let world = World::new();
    let transcript = example(&world, "simple", &[]);
    assert_eq!(transcript.texts("text"), ["Hello, world!"]);
    assert_eq!(transcript.read("greet.sh"), "echo \"Hello, $1!\"\n");
}

#[test]
fn interactive_mixes_a_fixed_answer_with_the_oracles() {
    let transcript = example(&World::new(), "interactive", &[]);
    assert_eq!(
        transcript.entries("answers")[0]["answers"],
        json!({"Which database should it use?": "SQLite", "Which log formats do you want?": "Text, JSON"})
    );
    assert!(transcript.texts("text")[0].contains("Text, JSON"));
}

#[test]
fn multi_turn_sends_fixed_messages_before_the_oracles() {
    let transcript = example(&World::new(), "multi-turn", &[]);
    assert_eq!(transcript.texts("user")[1..], ["Show me that it works.", "What about several spaces in a row?"]);
    assert_eq!(
        (transcript.texts("decision"), transcript.texts("text")),
        (vec!["continue", "end"], vec!["spring-sale", "big-sale"])
    );
}

#[test]
fn skill_use_finds_its_skill() {
    let transcript = example(&World::new(), "skill-use", &[]);
    assert_eq!((transcript.texts("tool"), transcript.texts("result")), (vec!["Skill", "Write"], vec![]));
}

#[test]
fn claude_md_starts_with_its_instructions() {
    let world = World::new();
    let transcript = example(&world, "claude-md", &[]);
    assert!(transcript.read("CLAUDE.md").contains("set -eu") && transcript.read("bin/today.sh").contains("date"));
}

#[test]
fn the_tour_fixes_the_bug_and_is_refused_the_secret() {
    let world = World::new();
    let transcript = example(&world, "tour", &["--env", &format!("SECRET_FILE={}", world.write("~/secret", "canary"))]);
    let results = transcript.texts("text");
    assert!(
        results[0].contains("got 6") && results[2] == "passed" && results[3].contains("No such file"),
        "{results:?}"
    );
    assert_eq!(transcript.0["files_changed"], json!(["NOTES.md", "total.sh"]));
    assert_eq!(transcript.0["denied"][0]["allow_with"], "--allow-domain upload.example.com");
}
