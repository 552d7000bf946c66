//! The manual's terminal sessions are real: each command in a `console` block is run, and prints what the page shows.

use regex_lite::Regex;

use super::blocks_of;
use crate::harness::{Run, World, brig_binary, repo};

struct Step {
    command: String,
    /// A line of `...` stands for any number of lines.
    output: Vec<String>,
}

fn page(path: &str) -> String {
    std::fs::read_to_string(repo(path)).unwrap()
}

fn steps(blocks: &[String]) -> Vec<Step> {
    let mut steps = Vec::new();
    for line in blocks.concat().lines() {
        match line.strip_prefix("$ ") {
            Some(command) => steps.push(Step { command: command.into(), output: Vec::new() }),
            None => steps.last_mut().unwrap().output.push(line.into()),
        }
    }
    steps
}

/// A line without what differs on each run: ids, times, estimated costs, and the padding that follows from them.
fn steady(line: &str) -> String {
    let varying = Regex::new(r"\b[0-9a-f]{8}\b|\b[0-9a-f]{40}\b|\d\d:\d\d:\d\d|\b\d+\.\ds\b|\$\d+\.\d+").unwrap();
    Vec::from_iter(varying.replace_all(line, "*").split_whitespace()).join(" ")
}

fn fits(shown: &[String], printed: &[String]) -> bool {
    match shown.split_first() {
        None => printed.is_empty(),
        Some((line, rest)) if line == "..." => (0..=printed.len()).any(|skipped| fits(rest, &printed[skipped..])),
        Some((line, rest)) => printed.first() == Some(line) && fits(rest, &printed[1..]),
    }
}

/// Types the steps into one shell, in a folder that has brig's examples. A command may fail only if the page goes on to
/// show its exit code.
fn follow(steps: &[Step]) {
    assert!(!steps.is_empty());
    let world = World::new();
    world.write("~/.gitconfig", "[user]\nname = Me\nemail = me@example.com\n");
    world.command("cp").arg("-R").arg(repo("examples")).arg(".").ran().ok();
    let mut script = format!("exec 2>&1; brig() {{ '{}' \"$@\"; }}\n", brig_binary().display());
    for step in steps {
        script += &format!("{}\ncode=$?; printf '\\0%s\\0' $code; (exit $code)\n", step.command);
    }
    let stdout = world.command("bash").args(["-c", &script]).ran().stdout;
    let stdout = stdout.replace(world.home.to_str().unwrap(), "/home/me");
    let mut parts = stdout.split('\0');
    for (index, Step { command, output }) in steps.iter().enumerate() {
        let (printed, code) = (parts.next().unwrap(), parts.next().unwrap());
        let shown = Vec::from_iter(output.iter().map(|line| steady(line)));
        assert!(fits(&shown, &Vec::from_iter(printed.lines().map(steady))), "$ {command}\n{printed}");
        let shows_code = steps.get(index + 1).is_some_and(|next| next.command == "echo $?");
        assert!(code == "0" || shows_code, "$ {command}\n{printed}exit code {code}");
    }
}

#[test]
fn an_agent_on_your_own_repository() {
    let steps = steps(&blocks_of(&page("docs/first-session.md"), "console"));
    assert!(steps.len() > 10);
    follow(&steps);
}

#[test]
fn the_session_in_the_readme() {
    let set_up = blocks_of(&page("docs/first-session.md"), "console").remove(0);
    follow(&steps(&[set_up, blocks_of(&page("README.md"), "console").remove(0)]));
}

#[test]
fn the_smallest_session() {
    let page = page("docs/sessions.md");
    assert!(std::fs::read_to_string(repo("examples/simple.yaml")).unwrap().ends_with(&blocks_of(&page, "yaml")[0]));
    follow(&steps(&blocks_of(&page, "console")));
}

#[test]
fn an_eval_suite() {
    let steps = steps(&blocks_of(&page("docs/first-evals.md"), "console"));
    assert!(steps.len() > 5);
    follow(&steps);
}

#[test]
fn the_ci_job() {
    let job: Vec<serde_json::Value> =
        serde_yaml::from_str(&blocks_of(&page("docs/first-evals.md"), "text")[0]).unwrap();
    let mut session = String::from("$ cd examples\n");
    for command in job.iter().filter_map(|step| step["run"].as_str()).filter(|run| run.starts_with("brig ")) {
        let model = if command.starts_with("brig batch") { "--script scripts" } else { "" };
        session += &format!("$ {command} {model}\n...\n");
    }
    session += "$ grep -c '<testcase' results/junit.xml\n10\n$ test -s results/report.html\n";
    follow(&steps(&[session]));
}

#[test]
fn other_output_does_not_fit() {
    let lines = |text: &str| Vec::from_iter(text.split_terminator(',').map(steady));
    assert!(fits(&lines("id 8a0eda69,...,end"), &lines("id  016832f3,a,b,end")));
    for (shown, printed) in [("a", "b"), ("a", "a,b"), ("", "a"), ("...,a", "a,b"), ("3/3", "2/3")] {
        assert!(!fits(&lines(shown), &lines(printed)), "{shown} and {printed}");
    }
}
