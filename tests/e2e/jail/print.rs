//! `--print` and `brig why`.

use serde_json::Value;

use crate::harness::mock::REAL_KEY;
use crate::harness::{Run, World};

#[test]
fn print_creates_and_runs_nothing() {
    let world = World::new();
    let session = world.write("session.yaml", "prompt: go\nproject: {files: {a.txt: content}}");
    let listing = || world.outside(&format!("find {}", world.root.display())).stdout;
    let before = listing();
    world
        .run(&["exec", "--print", "--review", "--deny-write", "absent", "--", "touch", "made"])
        .ok()
        .prints("touch made");
    world
        .run(&["session", &session, "--print"])
        .ok()
        .prints("--strict-mcp-config")
        .prints("a.txt")
        .prints("no credential for the model");
    world.run(&["crankfix", "--print"]).ok().prints("--tools=").prints("__gate");
    assert_eq!(listing(), before);
}

#[test]
fn what_is_printed_is_a_command_that_a_shell_reads_back() {
    let world = World::new();
    let printed = world
        .run(&[
            "exec",
            "--print",
            "--env",
            "A=it's $x",
            "--deny-read",
            "new\ntouch injected",
            "--",
            "sh",
            "-c",
            "echo \"$A\" \"$0\"",
            "`id`; \"q\"\nline",
        ])
        .ok();
    assert_eq!(world.outside(&printed.stdout).ok().stdout, "it's $x `id`; \"q\"\nline\n");
    assert!(!world.exists("injected"));
}

#[test]
fn json_has_the_whole_plan() {
    let world = World::new();
    let flags = [
        "--allow-domain",
        "a.test:22",
        "--host-port",
        "5432",
        "--allow-device",
        "/dev/urandom",
        "--deny-read",
        "secret",
    ];
    let plan: Value = serde_json::from_str(
        &world.run(&[&["exec", "--print", "--json"], &flags[..], &["--", "ls", "-l"]].concat()).ok().stdout,
    )
    .unwrap();
    let access = |path: &str| {
        plan["mounts"].as_array().unwrap().iter().find(|mount| mount["path"] == path).unwrap()["access"].clone()
    };
    assert_eq!(
        [access("/usr"), access(world.work.to_str().unwrap()), access("/dev/urandom")],
        ["system", "write", "device"]
    );
    assert_eq!((&plan["argv"][1], &plan["network"]["allowed_domains"][0]), (&"-l".into(), &"a.test:22".into()));
    assert_eq!(plan["network"]["host_ports"][0], 5432);
    assert!(plan["copy"].as_array().unwrap().iter().any(|line| line.as_str().unwrap().starts_with("hidden")));

    let real = world.run(&[&["exec"], &flags[..], &["--", "env"]].concat()).ok().stdout;
    let names: Vec<&str> = real.lines().map(|line| line.split('=').next().unwrap()).collect();
    assert_eq!(names, Vec::from_iter(plan["env"].as_object().unwrap().keys()));
}

#[test]
fn secrets_are_masked() {
    let world = World::new();
    let config = "prompt: go\nsdk: {env: {API_TOKEN: canary-1}, mcp_servers: {m: {type: http, url: 'https://me:canary-5@a.test', headers: {Authorization: 'Bearer \"canary-2'}}}}\n\
                  project: {settings: {env: {MY_TOKEN: canary-6}}}\nsandbox: {pass_env: [DB], credentials: [{env: GH, hosts: [a.test]}]}";
    let session = world.write("session.yaml", config);
    for form in [&["--print"][..], &["--print", "--json"], &["--dry-run"]] {
        let mut command = world.brig(&[&["session", &session], form].concat());
        command
            .env("ANTHROPIC_API_KEY", REAL_KEY)
            .env("DB", "canary-3")
            .env("GH", "canary-4")
            .ran()
            .ok()
            .prints("<hidden>")
            .never_shows("canary")
            .never_shows(REAL_KEY);
    }
}

#[test]
fn why_names_the_rule_and_the_flag() {
    let world = World::new();
    world.write("~/data/file", "");
    world.write(".env", "KEY=secret");
    world.outside("git init -q").ok();
    let answers: [(&[&str], &str, &str); _] = [
        (&["src/new.rs"], ": writable", "is the workspace"),
        (&["/usr/bin"], ": read-only", "is a system folder"),
        (&["~/data/file"], ": absent", "--allow-read"),
        (&["~/data/file", "--allow-read", "~/data"], ": read-only", "in allow_read"),
        (&["~/.ssh/id", "--allow-read", "~"], ": hidden", "`~/.ssh` in deny_read"),
        (&[".env"], ": hidden", "--allow-read"),
        (&[".git/config"], ": writable, with changes held", "would run or obey it"),
        (&[".git/hooks/x"], ": writable, with changes held", "would run or obey it"),
        (&["./x", "--profile", "readonly"], ": read-only", "in deny_write"),
        (&["files.example.com:22"], ": blocked", "--allow-domain files.example.com:22"),
        (
            &["https://a.example.com/x", "--allow-domain", "*.example.com"],
            ": allowed",
            "`*.example.com` in allowed_domains",
        ),
    ];
    for (args, verdict, detail) in answers {
        world.run(&[&["why"], args].concat()).ok().prints(verdict).prints(detail);
    }
    world.write(".env", "shown");
    world.inside(&["--allow-read", ".env"], "cat .env").ok().prints("shown");
}
