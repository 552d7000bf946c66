//! `brig allow`: a running jail, the chooser, saved rules, and what a resumed session keeps.

use std::os::unix::net::UnixListener;

use super::running::Running;
use super::servers::Site;
use crate::harness::mock::{Mock, bash};
use crate::harness::{Run, World, brig_binary, eventually};
use crate::session::{script, scripted};

#[test]
fn a_host_allowed_later_is_reached_in_every_way() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let (mut jail, port) = (Running::start(&world, &[]), site.port);
    let remedy = format!("brig allow allowed.test:{port} --host-port {port}");
    jail.run(&format!("curl -s http://allowed.test:{port}/")).prints(&remedy);
    jail.fails(&format!("curl -sS --noproxy '*' https://allowed.test:{port}/"), "Could not resolve");

    world.run(&Vec::from_iter(remedy.split(' ').skip(1))).ok().says("allowed allowed.test").never_shows("still");
    for way in ["", "--socks5-hostname ${http_proxy#*//}", "--noproxy '*'"] {
        jail.run(&format!("curl -fsS {way} https://allowed.test:{port}/ http://localhost:{port}/")).ok();
    }
    jail.fails(&format!("curl -fsS http://other.test:{port}/"), "403");
    jail.end().says("other.test").never_shows("allowed.test");
    world.run(&["log"]).prints("the user's rule: allowed allowed.test");
}

#[test]
fn low_ports_and_addresses_are_opened_later_too() {
    let (world, _site) = (World::new(), Site::at("127.0.0.8:81", Site::greeting));
    let mut jail = Running::start(&world, &[]);
    world.run(&["allow", "127.0.0.8:81", "203.0.113.0/24:82"]).ok();
    jail.run("curl -fsS --noproxy '*' http://127.0.0.8:81/").ok().prints("hello");
    // Only the route is looked at: a datagram socket sends nothing when it connects.
    let has_route = |ip: &str| format!("python3 -c 'import socket; socket.socket(type=2).connect((\"{ip}\", 82))'");
    jail.run(&has_route("203.0.113.9")).ok();
    jail.fails(&has_route("198.51.100.9"), "unreachable");
}

#[test]
fn a_host_allowed_later_goes_through_the_companys_proxy_with_its_certificates() {
    let (world, proxy) = (World::new(), Site::start(Site::greeting));
    let mut jail = Running::of(proxy.proxy_of(&world, Running::command(&world, &[])));
    jail.fails("curl -fsS https://far.test/", "403");
    world.run(&["allow", "far.test"]).ok();
    jail.run("curl -fsS https://far.test/ && curl -fsS --noproxy '*' https://far.test/").ok().prints("from far.test");
}

#[test]
fn a_registrys_login_is_brokered_once_its_host_is_allowed() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let host = format!("allowed.test:{}", site.port);
    world.write("~/.npmrc", format!("registry=https://{host}/\n//{host}/:_authToken=made-up-login\n"));
    let mut jail = Running::start(&world, &[]);
    let fetch =
        format!("curl -fsS -H \"Authorization: Bearer $(sed -n 's/.*_authToken *= *//p' ~/.npmrc)\" https://{host}/");
    jail.fails(&fetch, "403");
    world.run(&["allow", &host, &format!("--host-port={}", site.port)]).ok();
    jail.run(&format!("cat ~/.npmrc; {fetch}")).ok().never_shows("made-up-login");
    assert_eq!(site.requests()[0].headers["authorization"], "Bearer made-up-login");
}

#[test]
fn saved_rules_that_are_linked_into_the_work_folder_cannot_be_changed_from_the_jail() {
    let world = World::new();
    world.run(&["allow", "--save", "a.test"]).ok();
    world.outside("mv ~/.config/brig/allowed.yaml . && ln -s $PWD/allowed.yaml ~/.config/brig/").ok();
    world.inside(&[], "echo 'folders: {/: [{host: b.test}]}' > allowed.yaml; getent hosts a.test").ok();
    world.run(&["allow", "--list"]).ok().prints("a.test").never_shows("b.test");
}

#[test]
fn allowing_a_name_does_not_allow_where_it_leads() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let (mut jail, port) = (Running::start(&world, &[]), site.port);
    world.run(&["allow", &format!("allowed.test:{port}")]).ok().says(&format!("brig allow --host-port {port}"));
    jail.fails(&format!("curl -fsS allowed.test:{port}"), "403");
    world.run(&["allow", &format!("localhost:{port}")]).ok().says(&format!("brig allow --host-port {port}"));
    assert!(site.requests().is_empty());
}

#[test]
fn the_chooser_lists_what_was_blocked_and_never_waits_for_no_one() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let (mut jail, curl) = (Running::start(&world, &[]), format!("curl -fsS other.test:{}", site.port));
    world.run(&["allow"]).ok().says("nothing is blocked");
    jail.fails(&format!("curl -s https://a.test; curl -s http://a.test; {curl}"), "403");
    world.run(&["allow"]).ok().prints("1  a.test  (blocked 2 times").prints("2  other.test:");
    world.brig(&["allow"]).fed("3\n").exits(1).says("give 1 to 2");
    world.brig(&["allow"]).fed("2\n").ok();
    jail.run(&curl).ok();
    jail.end();
    world.run(&["allow"]).ok().prints("a.test").never_shows("other.test").says("brig allow --save");
    world.brig(&["allow", "--save"]).fed("all\n").ok().says("saved a.test");
}

#[test]
fn a_saved_rule_holds_in_its_folder_until_it_is_removed_and_never_in_a_scripted_session() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let (host, port) = (format!("allowed.test:{}", site.port), format!("--host-port={}", site.port));
    let curl = format!("curl -fsS {host}");
    world.run(&["allow", &host]).exits(1).says("brig allow --save");
    world.run(&["allow", "--save", &host, &port]).ok();
    world.inside(&[], &curl).ok();
    let origin = format!("(saved for {})", world.work.display());
    world
        .run(&["exec", "--print", "--allow-domain=a.test", "true"])
        .prints(&origin)
        .prints("a.test (from the command line)");
    world.run(&["why", &host]).prints(&origin).prints("brig allow --remove");
    world.run(&["allow", "--list"]).ok().prints(&origin);

    world.write("~/work2/file", "");
    world.jail(&[], &curl).current_dir(world.path("~/work2")).ran().exits(22);
    scripted(&world, "prompt: go", &[bash(&curl)]).ran().ok().says("blocked").never_shows("brig allow");
    world.brig(&["allow", "--save", &host]).current_dir(&world.home).ran().exits(1).says("every project");

    world.run(&["allow", "--remove", "a.test"]).exits(1).says(&host);
    world.run(&["allow", "--remove", &host]).ok();
    world.inside(&[], &curl).exits(22);
    assert_eq!(site.requests().len(), 1);
}

#[test]
fn resume_keeps_what_was_allowed() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let secret = world.write(".env", "KEY=canary-0123456789");
    let wait = script(&world, &[bash("touch ready; until [ -e go ]; do sleep 0.05; done")]);
    let port = format!("--host-port={}", site.port);
    let mut first = world.brig(&["default", ".", "-p", "go", "--script", &wait, &port]).spawn().unwrap();
    eventually("the agent runs", || world.exists("ready"));
    let host = format!("allowed.test:{}", site.port);
    world.run(&["allow", &host, "--allow-read", &secret]).ok().says("holds from the next `brig resume`");
    world.run(&["why", &host]).prints("allowed in session");
    world.write("go", "");
    assert!(first.wait().unwrap().success());

    let fetch = script(&world, &[bash(&format!("curl -fsS {host} > got; cat .env >> got"))]);
    for _ in 0..2 {
        world.write("got", "");
        world.run(&["resume", "-p", "on", "--script", &fetch]).ok();
        assert!(world.read("got").contains("hello") && world.read("got").contains("canary"));
    }
    world.inside(&[], &format!("curl -fsS {host}")).exits(22);
}

#[test]
fn a_path_below_home_is_taken_at_once_unless_a_rule_has_a_say() {
    let world = World::new();
    let files = ["~/data/a", "~/out/a", "~/note", "~/mixed/private/a", "~/.ssh/id"].map(|it| world.write(it, "canary"));
    let mut jail = Running::start(&world, &["--deny-read", "~/mixed/private"]);
    jail.fails("cat ~/data/a", "No such file");
    world
        .run(&["allow", "--allow-read=~/data", "--allow-read=~/note", "--allow-write=~/out"])
        .ok()
        .never_shows("since");
    jail.run("cat ~/data/a ~/note && echo new > ~/out/b").ok().prints("canarycanary");
    jail.fails("echo x > ~/data/a", "Read-only");
    assert_eq!(world.read("~/out/b"), "new\n");

    world.run(&["allow", "--allow-read=~/mixed"]).ok().says("start the command again");
    world.run(&["allow", "--allow-read=~"]).ok().says("start the command again");
    world.run(&["allow", "--allow-read=~/.ssh"]).exits(1).says("stays hidden");
    world.run(&["allow", "--allow-read=~/absent"]).exits(1).says("create it");
    files[3..].iter().for_each(|file| jail.fails(&format!("cat {file}"), "No such file"));
}

#[test]
fn a_path_added_later_holds_no_link_on_the_way_to_a_denial() {
    let world = World::new();
    world.outside("cd; mkdir dotfiles data; ln -s ~/data dotfiles/keys; ln -s ~/dotfiles/keys keys").ok();
    let mut jail = Running::start(&world, &["--deny-read", "~/keys"]);
    world.run(&["allow", "--allow-write=~/dotfiles"]).ok().says("start the command again");
    jail.fails("rm ~/dotfiles/keys", "No such file");
}

#[test]
fn a_path_added_later_brings_no_socket_and_follows_no_link_of_the_jails() {
    let world = World::new();
    ["~/served/a", "~/linked/a"].iter().for_each(|file| drop(world.write(file, "canary")));
    let _server = UnixListener::bind(world.path("~/served/socket")).unwrap();
    let connect = "python3 -c 'import os, socket; socket.socket(socket.AF_UNIX).connect(os.path.expanduser(\"~/served/socket\"))'";
    let mut jail = Running::start(&world, &[]);
    jail.run("ln -s $PWD ~/linked").ok();
    world.run(&["allow", "--allow-read=~/served"]).ok();
    jail.fails(connect, "Error: [Errno");
    world.outside(connect).ok();
    world.run(&["allow", "--allow-read=~/linked"]).ok().says("start the command again");
    jail.fails("cat a", "No such file");
    jail.fails("cat ~/linked/a", "No such file");
    world.outside("cat ~/linked/a").ok().prints("canary");
}

pub fn nothing_in_the_jail_reaches_allow() {
    let world = World::new();
    let brig = brig_binary().display().to_string();
    let mut jail = Running::start(&world, &["--allow-read", &brig, "--allow-read", "~"]);
    jail.fails(&format!("'{brig}' allow a.test"), "only the user can");
    jail.fails(&format!("env -u BRIG_JAIL HOME='{}' '{brig}' allow a.test", world.home.display()), "no such session");
    let connect = r#"python3 -c 'import socket; socket.socket(socket.AF_UNIX).connect("launcher")'"#;
    let connect = format!("cd '{}' && {connect}", world.records()[0].display());
    jail.fails(&connect, if world.has_namespaces() { "can't cd" } else { "Connection refused" });
    world.outside(&connect).ok();
}

#[test]
fn bad_input_lists_the_choices() {
    let world = World::new();
    world.run(&["allow", "https://a.test/x"]).exits(1).says("*.example.com");
    world.run(&["allow", "5432"]).exits(1).says("--host-port");
    world.run(&["allow", "--publish", "1-2:3"]).exits(1).says("8080:3000");
    world.run(&["allow", "--save", "--host-port=3000", "--publish=3000"]).exits(1).says("keep one of the two");
    world.run(&["stop"]).exits(1).says("no session is running");
    let (mut one, mut two) = (Running::start(&world, &[]), Running::start(&world, &[]));
    for command in [&["allow", "a.test"][..], &["stop"], &["shell"]] {
        assert_ne!(world.run(command).says(&one.id).says(&two.id).code, 0);
    }
    world.run(&["allow", "a.test", "-s", &two.id]).ok();
    two.run("getent hosts a.test").ok();
    one.run("getent hosts a.test").exits(2);
}

#[test]
fn the_agent_is_told_of_its_jail_unless_it_is_scripted() {
    let (world, mock) = (World::new(), Mock::model([]));
    mock.upstream_of(world.brig(&["default", ".", "-p", "go", "--allow-domain=a.test"])).ran().ok();
    let told = mock.requests().iter().filter(|request| request.body.contains("brig allow HOST")).count();
    assert!(told > 0 && mock.requests().iter().any(|request| request.body.contains("allowed hosts: a.test")));
    let before = mock.requests().len();
    mock.upstream_of(world.brig(&["session", "--prompt=go"])).ran().ok();
    let later = &mock.requests()[before..];
    assert!(!later.is_empty() && later.iter().all(|request| !request.body.contains("jail made by brig")));
}

#[test]
fn what_was_allowed_in_two_steps_is_not_asked_for_again_at_the_end() {
    let world = World::new();
    let mut jail = Running::start(&world, &[]);
    jail.fails("curl -fsS allowed.test:81 other.test:82", "403");
    world.run(&["allow", "allowed.test:81", "other.test:82"]).ok();
    world.run(&["allow", "--host-port=81"]).ok();
    jail.end().never_shows("allowed.test").says("To allow it: --host-port 82\n");
}
