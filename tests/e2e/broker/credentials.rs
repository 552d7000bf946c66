//! `sandbox.credentials`: the real value goes to its own hosts, in headers, and never comes back.

use std::process::Command;

use crate::harness::mock::{Reply, Request, reply};
use crate::harness::{Run, World};
use crate::network::audit;
use crate::network::servers::Site;

const SECRET: &str = "made-up/SECRET+0123=";

/// Sends the request back, in a header and in the body, in three spellings.
fn echo(request: &Request) -> Reply {
    let text = format!("{:?}", (&request.path, &request.headers, &request.body));
    let in_url = text.replace('/', "%2F").replace('+', "%2B").replace('=', "%3D");
    reply(200, &[&format!("x-echo: {text}")], &format!("{text}\n{}\n{in_url}\n", text.replace('/', "\\/")))
}

/// A jail whose TOKEN is for service.test and far.test, behind the proxy `site`. It may also reach other.test.
fn jail(world: &World, site: &Site, script: &str) -> Command {
    let profile = "sandbox:
  credentials: [{env: TOKEN, hosts: [service.test, far.test]}]
  network: {allowed_domains: [other.test], host_ports: [443]}";
    let mut command = site.proxy_of(world, world.jail(&["--profile", &world.write("~/own.yaml", profile)], script));
    command.env("TOKEN", SECRET);
    command
}

fn delivered(site: &Site) -> Vec<Request> {
    site.requests().into_iter().filter(|request| request.method != "CONNECT").collect()
}

#[test]
fn each_client_sends_the_real_value_and_sees_only_the_placeholder() {
    let (world, site) = (World::new(), Site::start(echo));
    let script = r#"set -e; env; U=https://service.test/
        curl -fsSi -H "authorization: Bearer $TOKEN" $U
        node -e 'fetch(process.argv[1], {headers: {"x-api-key": process.env.TOKEN}}).then(r => r.text()).then(console.log)' $U
        python3 -c "import urllib.request as r; print(r.urlopen(r.Request('$U', b'sent', {'private-token': '$TOKEN'})).read())""#;
    jail(&world, &site, script).ran().ok().prints("x-echo").prints("Bearer brig-placeholder").never_shows("SECRET");
    let requests = delivered(&site);
    for (request, name) in requests.iter().zip(["authorization", "x-api-key", "private-token"]) {
        assert!(request.headers[name].ends_with(SECRET), "{request:?}");
    }
    assert_eq!(requests[2].body, "sent");
    assert_eq!(world.outside("grep -rl SECRET ~/.local").stdout, "");
    world
        .brig(&["exec", "--print", "--profile", "../own.yaml", "--", "true"])
        .env("TOKEN", SECRET)
        .ran()
        .ok()
        .never_shows("SECRET");
}

#[test]
fn a_basic_login_is_swapped_and_its_echo_scrubbed() {
    let (world, site) = (World::new(), Site::start(echo));
    let real = "Z2l0Om1hZGUtdXAvU0VDUkVUKzAxMjM9";
    jail(&world, &site, "curl -fsSi -u git:$TOKEN https://service.test/").ran().ok().prints("Basic ").never_shows(real);
    assert_eq!(delivered(&site)[0].headers["authorization"], format!("Basic {real}"));
}

pub fn the_real_value_goes_to_no_other_host_place_or_scheme() {
    let (world, site) = (World::new(), Site::start(echo));
    let script = r#"A="authorization: $TOKEN"
        curl -fsS -H "$A" https://other.test/; curl -fsS -A $TOKEN -d $TOKEN https://service.test/$TOKEN
        curl -sS -H "$A" http://far.test/; curl -sS -X TRACE -H "$A" https://service.test/"#;
    jail(&world, &site, script).ran().prints("never sent unencrypted").prints("this method is not passed");
    assert!(delivered(&site).len() == 2 && !format!("{:?}", site.requests()).contains("SECRET"));
    assert_eq!(audit(&world).iter().filter(|line| line["verdict"] == "refused").count(), 2);
}

#[test]
fn the_host_header_cannot_steer_it_and_a_redirect_is_left_to_the_client() {
    let (world, site) = (World::new(), Site::start(|_| reply(302, &["location: https://other.test/"], "")));
    jail(&world, &site, r#"curl -si -H 'host: other.test' -H "authorization: $TOKEN" https://service.test/"#)
        .ran()
        .prints(" 302");
    assert_eq!(site.lines(), ["CONNECT service.test:443", "GET /"]);
    assert_eq!(delivered(&site)[0].headers["host"], "service.test");
}

#[test]
fn a_reply_that_cannot_be_scrubbed_is_withheld_and_a_head_keeps_its_length() {
    let site = Site::start(|request| match request.method.as_str() {
        "HEAD" => b"HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 1234\r\n\r\n".into(),
        _ => reply(200, &["content-encoding: gzip"], "opaque"),
    });
    let world = World::new();
    let ran = jail(&world, &site, "curl -sI https://service.test/; curl -s https://service.test/").ran();
    ran.prints("content-length: 1234").prints("it compressed its reply").never_shows("opaque");
}

#[test]
fn it_reaches_a_server_on_the_host_with_no_proxy() {
    let (world, site) = (World::new(), Site::start(echo));
    for (scheme, host) in [("https", "allowed.test"), ("http", "127.0.0.1"), ("http", "localhost")] {
        let port = site.port;
        let profile = format!(
            "sandbox: {{credentials: [{{env: TOKEN, hosts: ['{host}:{port}']}}], network: {{host_ports: [{port}]}}}}"
        );
        let script = format!("curl -fsS -H \"authorization: $TOKEN\" {scheme}://{host}:{port}/");
        let jail = world.jail(&["--profile", &world.write("~/own.yaml", profile)], &script);
        crate::network::servers::trusting(&world, jail).env("TOKEN", SECRET).ran().ok().never_shows("SECRET");
        assert_eq!(site.requests().pop().unwrap().headers["authorization"], SECRET);
    }
}

#[test]
fn a_missing_or_short_value_runs_nothing() {
    let (world, site) = (World::new(), Site::start(echo));
    jail(&world, &site, "").env_remove("TOKEN").ran().exits(125).says("needs TOKEN, which is not set");
    jail(&world, &site, "").env("TOKEN", "short").ran().exits(125).says("too short to be kept out of replies");
}
