//! Formatters that are other programs.

use std::net::TcpListener;

use super::*;

fn formatters(world: &World, yaml: &str) {
    world.write("~/.config/brig/formatters.yaml", yaml);
}

/// `brig ARGS`, with the Rust toolchain that builds these tests.
fn with_rust(world: &World, args: &[&str]) -> Ran {
    let toolchain = std::path::Path::new(env!("CARGO")).parent().unwrap();
    world.brig(args).env("PATH", format!("{}:/usr/bin:/bin", toolchain.display())).ran()
}

#[test]
fn rust_goes_through_rustfmt_with_the_projects_edition_and_style() {
    let world = World::new();
    world.write(".brigignore", "");
    world.write("Cargo.toml", "[workspace.package]\nedition = \"2024\"\n");
    world.write("rustfmt.toml", "tab_spaces = 2\n");
    world.write("new/Cargo.toml", "[package]\nedition.workspace = true\n");
    world.write("new/src/lib.rs", "mod absent;\nasync fn f(){g().await;}");
    world.write("old/Cargo.toml", "[package]\nname = \"old\"\n");
    world.write("old/src/lib.rs", "fn async( ){}");
    world.write("broken.rs", "fn  f( {");
    with_rust(&world, &["format", "broken.rs", "new/src/lib.rs", "old/src/lib.rs"]).exits(1).says("unclosed delimiter");
    assert_eq!(world.read("new/src/lib.rs"), "mod absent;\nasync fn f() {\n  g().await;\n}\n");
    assert_eq!(world.read("old/src/lib.rs"), "fn async() {}\n");
    assert_eq!(world.read("broken.rs"), "fn  f( {");
    assert!(!world.exists("~/.local"));
}

#[test]
fn the_users_map_adds_and_turns_off_formatters() {
    let world = World::new();
    formatters(&world, "\u{feff}.txt: sh -c 'tr a-z A-Z; basename \"$0\"' {}\r\nmd: off\r\n");
    world.write("a $(b) 'é'.txt", "quiet\n");
    world.write("a.md", UNTIDY);
    world.run(&["format", "a $(b) 'é'.txt", "a.md"]).ok().says("skipped a.md");
    assert_eq!(world.read("a $(b) 'é'.txt"), "QUIET\na $(b) 'é'.txt\n");
    formatters(&world, "- py");
    world.run(&["format", "a.md"]).exits(1).says("formatters.yaml");
}

#[test]
fn a_formatter_that_misbehaves_loses_nothing() {
    let world = World::new();
    let text = "some words that matter a good deal\n";
    world.write("a.txt", text);
    for (command, cause) in [
        ("echo done", "too little"),
        ("sh -c 'cat; echo bad syntax >&2; exit 3'", "bad syntax"),
        ("yes", "limit of 16 MiB"),
        ("no-such-formatter", "not on PATH"),
    ] {
        formatters(&world, &format!("txt: \"{command}\""));
        world.run(&["format", "a.txt"]).exits(1).says(cause);
        assert_eq!(world.read("a.txt"), text);
    }
}

#[test]
fn a_formatter_only_reads_the_project_whatever_the_variables_claim() {
    let world = World::new();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let secret = world.write("~/secret", "x");
    let probes = [
        ("project", "cat style".to_owned()),
        ("write", "touch made".into()),
        ("home", format!("cat {secret}")),
        ("dotenv", "grep -qs TOKEN .env .env.local api/.env".into()),
        ("variable", "test -n \"$API_TOKEN\"".into()),
        ("network", format!("exec 3<>/dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port())),
    ];
    world.write(
        "probe",
        probes.map(|(name, probe)| format!("({probe}) >/dev/null 2>&1 && echo {name}\n")).concat() + "true",
    );
    world.write("style", "");
    [".env", ".env.local", "api/.env"].iter().for_each(|path| drop(world.write(path, "TOKEN=made-up")));
    formatters(&world, "txt: bash probe");
    for claim in ["", "1"] {
        world.write("a.txt", "");
        world.brig(&["format", "a.txt"]).env("BRIG_JAIL", claim).env("API_TOKEN", "made-up").ran().ok();
        assert_eq!(world.read("a.txt"), "project\n");
    }
    let unjailed = world.command("bash").arg("probe").env("API_TOKEN", "made-up").ran().ok();
    assert_eq!(unjailed.stdout, "project\nwrite\nhome\ndotenv\nvariable\nnetwork\n");
}

#[test]
fn a_file_in_home_is_formatted_without_opening_home() {
    let world = World::new();
    let secret = world.write("~/secret", "hidden");
    formatters(&world, &format!("txt: sh -c 'tr a-z A-Z; cat {secret}; true'"));
    world.run(&["format", &world.write("~/a.txt", "quiet\n")]).ok();
    assert_eq!(world.read("~/a.txt"), "QUIET\n");
}

#[test]
fn inside_a_jail_a_formatter_runs_directly() {
    let world = World::new();
    world.write("a.txt", "quiet\n");
    let brig = brig_binary().display().to_string();
    let script = format!(
        "mkdir -p ~/c/brig; echo 'txt: tr a-z A-Z' >~/c/brig/formatters.yaml; XDG_CONFIG_HOME=~/c {brig} format a.txt"
    );
    world.inside(&["--allow-read", &brig], &script).ok();
    assert_eq!(world.read("a.txt"), "QUIET\n");
}
