//! What an installed brig tells of itself. packaging/check.sh tries each way of installing it.

use crate::harness::{Run, World, brig_binary};

/// The words that lead to each command.
fn commands(command: &clap::Command) -> Vec<Vec<String>> {
    let below = command.get_subcommands().flat_map(|sub| {
        commands(sub).into_iter().map(|rest| [sub.get_name().to_owned()].into_iter().chain(rest).collect())
    });
    [Vec::new()].into_iter().chain(below).collect()
}

fn help(world: &World, words: &[String]) -> String {
    world.brig(&[]).args(words).arg("--help").ran().ok().prints("Usage: brig").stdout
}

#[test]
fn version_is_the_packages() {
    for flag in ["--version", "-V"] {
        assert_eq!(World::new().run(&[flag]).ok().stdout, format!("brig {}\n", env!("CARGO_PKG_VERSION")));
    }
}

#[test]
fn every_command_that_takes_arguments_has_examples() {
    let world = World::new();
    let brig = brig::cli::command();
    for command in brig.get_subcommands().filter(|command| command.get_arguments().next().is_some()) {
        let name = command.get_name().to_owned();
        assert!(help(&world, std::slice::from_ref(&name)).contains("Examples:\n  brig "), "{name}");
    }
}

#[test]
fn every_example_in_the_help_parses() {
    let world = World::new();
    for words in commands(&brig::cli::command()) {
        for line in help(&world, &words).lines().filter_map(|line| line.strip_prefix("  brig ")) {
            let typed = ["  ", " > ", " | "].iter().fold(line, |line, end| line.split(end).next().unwrap());
            let args = shlex::split(typed).unwrap();
            let is_profile = brig::cli::command().find_subcommand(&args[0]).is_none();
            let start = if is_profile { &["brig", "run"][..] } else { &["brig"] };
            let parsed = brig::cli::command().try_get_matches_from(start.iter().map(ToString::to_string).chain(args));
            assert!(parsed.is_ok(), "brig {typed}: {}", parsed.unwrap_err());
        }
    }
}

#[test]
fn a_lone_copy_of_the_program_has_its_profiles() {
    let world = World::new();
    // By another process: a file that this one had open for writing could be busy in a fork of it.
    world.command("cp").arg(brig_binary()).arg(world.path("~/brig")).ran().ok();
    world.command(world.path("~/brig")).arg("list").ran().ok().prints("default").prints("crankfix");
    world.command(world.path("~/brig")).args(["crankfix", "--print"]).ran().ok().prints("brief.md");
}
