//! The macOS backend, as far as any host can try it.

#[cfg(all(target_os = "linux", feature = "test-switches"))]
mod stand_in;

use serde_json::Value;

use crate::harness::{Ran, World};

fn print(world: &World, flags: &[&str]) -> Ran {
    world.run(&[&["exec", "--print", "--backend", "macos"], flags, &["--", "true"]].concat())
}

fn plan(world: &World, flags: &[&str]) -> Value {
    serde_json::from_str(&print(world, &[flags, &["--json"]].concat()).ok().stdout).unwrap()
}

fn profile(world: &World, flags: &[&str]) -> String {
    plan(world, flags)["seatbelt_profile"].as_str().unwrap().to_owned()
}

#[test]
fn print_shows_the_profile_and_hides_the_token() {
    let world = World::new();
    print(&world, &[]).ok().prints("#   (deny default)").prints("http://brig:<placeholder>@127.0.0.1:");
    let (copy, profile) = (plan(&world, &[])["cwd"].clone(), profile(&world, &[]));
    assert!(profile.contains(&format!("file-link (subpath {copy}))")));
    assert!(!profile.contains(&format!("(subpath \"{}\")", world.work.display())));
    assert!(!world.exists("~/.local"));
}

#[test]
fn rules_name_real_paths_up_to_an_absent_leaf() {
    let world = World::new();
    world.outside("mkdir real && ln -s real link").ok();
    let hole = format!("(require-not (subpath \"{}/real/absent\"))", plan(&world, &[])["cwd"].as_str().unwrap());
    assert!(profile(&world, &["--deny-write", "link/absent"]).contains(&hole));
}

#[test]
fn temp_folders_are_the_jails_own() {
    let world = World::new();
    let plan = plan(&world, &[]);
    let variable = |name: &str| plan["env"][name].as_str().unwrap();
    assert!(["TMPPREFIX", "xcrun_db"].iter().all(|name| variable(name).contains("/brig/sessions/")));
    let profile = plan["seatbelt_profile"].as_str().unwrap();
    assert!(profile.contains(&format!("(allow file-read-metadata (literal {}))", plan["env"]["TMPDIR"])));

    let below_home = variable("TMPDIR").strip_prefix(world.home.to_str().unwrap()).unwrap();
    let socket = format!("/Users/{}{below_home}/pymp-12345678/listener-12345678", "n".repeat(32));
    assert!(socket.len() <= 103, "{socket}");
}

#[test]
fn java_is_told_to_use_the_loopback_that_the_profile_names() {
    assert_eq!(plan(&World::new(), &[])["env"]["JAVA_TOOL_OPTIONS"], "-Djava.net.preferIPv4Stack=true");
}

#[test]
fn node_and_claude_code_are_told_of_the_proxy_and_the_temp_folder() {
    let world = World::new();
    assert_eq!(plan(&world, &[])["env"]["NODE_USE_ENV_PROXY"], "1");
    world.run(&["default", ".", "--print", "--backend", "macos"]).ok().prints("CLAUDE_CODE_TMPDIR");
}

#[test]
fn a_readable_home_hides_the_records_but_not_the_jails_own_folders() {
    let world = World::new();
    let plan = plan(&world, &["--allow-read", "~"]);
    let (profile, state) = (plan["seatbelt_profile"].as_str().unwrap(), world.path("~/.local/state/brig"));
    assert!(profile.contains(&format!("(require-not (subpath \"{}\"))", state.display())));
    assert!(profile.contains(&format!("(allow file-write* file-link (subpath {}))", plan["env"]["HOME"])));
}

#[test]
fn ports_and_services_are_opened_one_by_one() {
    let world = World::new();
    let closed = profile(&world, &[]);
    assert!(!closed.contains("localhost:*") && !closed.contains("com.apple.trustd"));
    let flags = ["--host-port=5432", "--publish=3000", "--allow-socket=mach:com.apple.trustd.agent"];
    let open = profile(&world, &flags);
    for rule in ["remote tcp \"localhost:5432\"", "local tcp \"localhost:3000\"", "name \"com.apple.trustd.agent\""] {
        assert!(open.contains(rule), "{rule}\n{open}");
    }
    print(&world, &["--allow-socket=loopback:*"]).ok().prints("localhost:*").prints("every server");
    print(&world, &["--allow-socket=mach:*"]).exits(125).says("names no service");
}

#[test]
fn one_profile_with_services_serves_both_systems() {
    let world = World::new();
    let file = world.write("~/both.yaml", "sandbox: {filesystem: {allow_sockets: ['mach:org.chromium.*']}}");
    assert!(profile(&world, &["--profile", &file]).contains("mach-register (global-name-prefix \"org.chromium.\")"));
    world.inside(&["--profile", &file], "true").ok();
}

#[test]
fn limit_that_macos_lacks_is_an_error() {
    let world = World::new();
    let file = world.write("~/limited.yaml", "sandbox: {limits: {memory: 1GiB}}");
    print(&world, &["--profile", &file]).exits(125).says("macOS has no limits");
}
