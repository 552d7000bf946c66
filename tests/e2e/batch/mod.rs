//! `brig batch` and `brig report`.

mod kept;
mod limits;
mod report;
mod runs;
mod verdicts;

use serde_json::Value;

use crate::harness::World;

/// A world with a scenario `NAME.yaml` for each name, whose prompt is `Task NAME.`, and a script `done.yaml` in HOME.
fn suite(names: &[&str]) -> World {
    let world = World::new();
    names.iter().for_each(|name| drop(world.write(&format!("{name}.yaml"), format!("prompt: Task {name}.\n"))));
    world.write("~/done.yaml", "agent: [{text: Done.}]\n");
    world
}

/// The arguments of `brig batch`, from words with no spaces in them.
fn batch(words: &str) -> Vec<&str> {
    ["batch"].into_iter().chain(words.split(' ')).collect()
}

/// The runs in the summary of `out`.
fn runs(world: &World) -> Vec<Value> {
    serde_json::from_str::<Value>(&world.read("out/summary.json")).unwrap()["runs"].as_array().unwrap().clone()
}

fn each(world: &World, key: &str) -> Vec<String> {
    runs(world).iter().map(|run| run[key].as_str().unwrap().to_owned()).collect()
}

fn transcript(world: &World, index: usize) -> String {
    world.read(&format!("out/runs/{}/transcript.yaml", each(world, "key")[index]))
}
