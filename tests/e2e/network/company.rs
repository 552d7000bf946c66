//! A company's proxy and certificate authority.

use std::io::Write;

use super::servers::{Site, listen, trusting};
use super::{allowing, audit};
use crate::harness::mock::{Request, reply};
use crate::harness::{Run, World};

#[test]
fn every_way_goes_through_the_companys_proxy_with_its_login() {
    let (world, proxy) = (World::new(), Site::start(Site::greeting));
    // Only the proxy knows this name.
    let script = "set -e; env; curl -fsS http://far.test/plain https://far.test/tunnel; curl -fsS --noproxy '*' https://far.test/direct
        ! curl -fs https://other.test/";
    proxy.proxy_of(&world, world.jail(&["--allow-domain=far.test"], script)).ran().ok().never_shows("staff");
    let expected =
        ["GET http://far.test/plain", "CONNECT far.test:443", "GET /tunnel", "CONNECT far.test:443", "GET /direct"];
    assert_eq!(proxy.lines(), expected);
    for request in proxy.requests() {
        let login = (!request.path.starts_with('/')).then_some("Basic c3RhZmY6bWFkZUB1cA==");
        assert_eq!(request.headers.get("proxy-authorization").map(String::as_str), login);
    }
}

#[test]
fn no_proxy_is_honoured_as_people_write_it() {
    let (world, proxy, site) = (World::new(), Site::start(Site::greeting), Site::start(Site::greeting));
    let lists = ["allowed.test", "a.test, .test", "*.test", "a.test allowed.test", "*", "other.test"];
    for list in lists {
        let jail = allowing(&world, site.port, &[], "curl -fsS https://allowed.test:$PORT/");
        proxy.proxy_of(&world, jail).env("NO_PROXY", list).ran().ok();
    }
    assert_eq!((site.requests().len(), proxy.requests().len()), (lists.len() - 1, 2));
}

#[test]
fn a_proxy_that_refuses_or_cannot_be_read_is_named() {
    let world = World::new();
    let port = listen("127.0.0.1:0", |mut stream| {
        Request::read(&stream);
        stream.write_all(&reply(407, &[], "")).unwrap();
    });
    let mut jail = world.jail(&["--allow-domain=far.test"], "curl -v https://far.test/");
    jail.env("HTTPS_PROXY", format!("127.0.0.1:{port}")).ran().says("the host's proxy answered 407");
    assert_eq!(audit(&world)[0]["verdict"], "failed");
    jail.env("HTTPS_PROXY", "http://staff:two words@127.0.0.1:1")
        .ran()
        .exits(125)
        .says("HTTPS_PROXY")
        .never_shows("two words");
}

#[test]
fn one_variable_makes_every_tool_trust_the_company_and_a_key_beside_it_stays_out() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let script = r#"set -e; U=https://allowed.test:$PORT/; curl -fsS $U; node -e "fetch('$U')"
        python3 -c "import urllib.request as r; r.urlopen('$U')"; ! grep PRIVATE "$SSL_CERT_FILE" "$NODE_EXTRA_CA_CERTS""#;
    let mut jail = allowing(&world, site.port, &[], script);
    brig::net::CA_VARIABLES.iter().for_each(|name| _ = jail.env_remove(name));
    jail.ran().exits(60);
    trusting(&world, world.command("true"));
    let pem = world.read("~/company ca.pem").replace('\n', "\r\n");
    let key = b"# Soci\xe9t\xe9\r\n-----BEGIN PRIVATE KEY-----\r\nAAAA\r\n-----END PRIVATE KEY-----\r\n";
    jail.env("NODE_EXTRA_CA_CERTS", world.write("~/mixed.pem", [b"\xef\xbb\xbf", pem.as_bytes(), key].concat()))
        .ran()
        .ok();
    assert_eq!(site.requests().len(), 3);
}
