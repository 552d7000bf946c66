//! `sandbox.network.rules`: a host that may be sent only some requests.

use super::running::Running;
use super::servers::Site;
use crate::harness::mock::reply;
use crate::harness::{Run, World};

const WAYS: [&str; 4] = ["", "--proxytunnel", "--socks5-hostname ${http_proxy#*//}", "--noproxy '*'"];

fn profile(world: &World, port: u16, allow: &str) -> String {
    let rules = format!("rules: [{{host: '*.allowed.test', allow: {allow}}}]");
    let network = format!("{rules}, host_ports: [{port}], allowed_domains: ['*:{port}']");
    format!("--profile={}", world.write("~/p.yaml", format!("sandbox: {{network: {{{network}}}}}")))
}

#[test]
fn every_way_is_narrowed_and_the_server_gets_the_path_that_was_judged() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let mut jail = Running::start(&world, &[&profile(&world, site.port, "['GET /acme/**']")]);
    for (way, scheme) in WAYS.iter().flat_map(|way| [(way, "http"), (way, "https")]) {
        let curl = |flags: &str, path: &str| {
            format!("curl -fsS --path-as-is {way} {flags} '{scheme}://sub.allowed.test:{}{path}'", site.port)
        };
        jail.run(&curl("", "//other/../%61cme/a?b=c")).ok().prints("hello");
        for path in ["/other", "/acme/%2e%2e/x", "/acme/..%2fx", "/acme/..;/x", "/acme/..\\x", "/acme/a?_method=PUT"] {
            jail.fails(&curl("", path), "403");
        }
        for flags in ["-d x", "-X DELETE", "-H 'X-HTTP-Method-Override: PUT'", "-H 'X_Original_URL: /x'"] {
            jail.fails(&curl(flags, "/acme/a"), "403");
        }
    }
    assert_eq!(site.lines(), ["GET /acme/a?b=c"; 8]);
    jail.run(&format!("curl -fsS -d x other.test:{}/other", site.port)).ok();
    jail.end().says("add \"GET /other\" to that entry's `allow`");
}

#[test]
fn neither_another_hosts_front_end_nor_allow_lifts_a_rule() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let mut jail = Running::start(&world, &[&profile(&world, site.port, "[]")]);
    let url = format!("https://sub.allowed.test:{}/", site.port);
    world.run(&["allow", &format!("sub.allowed.test:{}", site.port), "sub.allowed.test:22"]).ok().says("only HTTP");
    jail.fails(&format!("curl -fsS {url}"), "403");
    jail.fails(&format!("curl -fsS --connect-to ::other.test: {url}"), "curl: (35)");
    assert!(site.requests().is_empty());
    jail.end().says("which has rules");
}

#[test]
fn git_can_fetch_and_not_push_with_a_token_that_it_never_holds() {
    let world = World::new();
    let commit = "git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m";
    world.outside(&format!("git init -q ~/r && cd ~/r && {commit} One && git update-server-info")).ok();
    let root = world.path("~/r/.git");
    let site = Site::start(move |request| {
        let file = root.join(request.path.split('?').next().unwrap().trim_start_matches("/acme/r/"));
        let head = |length| format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n");
        std::fs::read(file).map_or(reply(404, &[], ""), |bytes| [head(bytes.len()).into_bytes(), bytes].concat())
    });
    let (port, host) = (site.port, format!("allowed.test:{}", site.port));
    let allow = "['GET /acme/*/info/refs?service=git-upload-pack', 'GET /acme/*/HEAD', 'GET /acme/*/objects/**']";
    let network = format!("{{host_ports: [{port}], rules: [{{host: '{host}', allow: {allow}}}]}}");
    let config = format!("sandbox: {{credentials: [{{env: TOKEN, hosts: ['{host}']}}], network: {network}}}");
    let mut command = Running::command(&world, &["--profile", &world.write("~/p.yaml", config)]);
    command.env("TOKEN", "made-up-token");
    let mut jail = Running::of(super::servers::trusting(&world, command));
    jail.run(&format!("git clone -qc \"http.extraHeader=Authorization: $TOKEN\" https://{host}/acme/r /tmp/r")).ok();
    jail.fails(&format!("cd /tmp/r && {commit} Two && git push"), "brig: blocked GET");
    assert!(
        site.requests().iter().all(|it| it.headers["authorization"] == "made-up-token" && !it.path.contains("receive"))
    );
}

#[test]
fn rules_are_shown_and_a_bad_one_lists_the_choices() {
    let world = World::new();
    let flag = profile(&world, 8080, "['GET /acme/**']");
    world.run(&["exec", "--print", &flag, "true"]).ok().prints("send *.allowed.test only [\"GET /acme/**\"]");
    world.run(&["why", "https://a.allowed.test/acme/../x", &flag]).ok().prints("that path is blocked");
    let flag = profile(&world, 8080, "['FETCH /acme']");
    world.brig(&["exec", &flag, "true"]).ran().exits(125).says("p.yaml:1").says("GET, HEAD, POST");
}

#[test]
fn a_connection_whose_requests_were_all_refused_is_not_logged_as_allowed() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let log_after = |path: &str| {
        let mut jail = Running::start(&world, &[&profile(&world, site.port, "['GET /acme']")]);
        for (way, scheme) in WAYS.iter().flat_map(|way| [(way, "http"), (way, "https")]) {
            jail.run(&format!("curl -sS {way} {scheme}://sub.allowed.test:{}{path}", site.port)).ok();
        }
        jail.end();
        world.run(&["log", &jail.id]).ok()
    };
    log_after("/other").prints("/other: 403").never_shows("bytes out");
    assert_eq!(log_after("/acme").stdout.matches("bytes out").count(), 8);
}
