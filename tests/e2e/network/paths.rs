//! The four ways out, the names that they obey, and what is logged of them.

use super::servers::{Site, echo_at_end, trusting};
use super::{allowing, audit, python};
use crate::harness::{Run, World};

/// curl's flags for each way, and its name in the log.
const WAYS: [(&str, &str); 5] = [
    ("", "http"),
    ("--proxytunnel", "connect"),
    ("--socks5-hostname ${http_proxy#*//}", "socks"),
    ("--socks5 ${http_proxy#*//}", "socks"),
    ("--noproxy '*'", "direct"),
];

#[test]
fn every_way_reaches_the_allowed_name_and_port_alone() {
    let (world, site, second) = (World::new(), Site::start(Site::greeting), Site::start(Site::greeting));
    let (allowed, others) = (
        format!("allowed.test:{}", site.port),
        [format!("other.test:{}", site.port), format!("allowed.test:{}", second.port)],
    );
    for (flags, via) in WAYS {
        let curl =
            |target: &str| allowing(&world, site.port, &[], &format!("curl -fsS {flags} http://{target}/")).ran();
        curl(&allowed).ok().prints("hello from allowed.test");
        let log = audit(&world);
        assert_eq!(log.len(), 1, "{log:?}");
        assert!(log[0]["via"] == via && log[0]["verdict"] == "allowed" && log[0]["target"] == allowed, "{log:?}");
        assert!(log[0]["received"].as_u64() > Some(20), "{log:?}");
        others.iter().for_each(|other| assert_ne!(curl(other).code, 0, "{flags} {other}"));
    }
    assert_eq!((site.requests().len(), second.requests().len()), (WAYS.len(), 0));
    others.iter().for_each(|other| drop(world.outside(&format!("curl -f http://{other}/")).ok()));
}

pub fn an_empty_list_means_no_host() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    for (flags, _) in WAYS {
        let port = site.port;
        let both = format!(
            "export no_proxy= NO_PROXY=; curl -f {flags} allowed.test:{port} || curl -f {flags} 127.0.0.1:{port}"
        );
        assert_ne!(world.inside(&[], &both).code, 0, "{flags}");
    }
    assert!(site.requests().is_empty());
    world.guards(&[], &format!("curl -f allowed.test:{}", site.port));
}

#[test]
fn a_bare_name_means_ports_80_and_443_and_the_host_header_is_judged() {
    let world = World::new();
    let (plain, _secure) = (Site::at("127.0.0.4:80", Site::greeting), Site::at("127.0.0.4:443", Site::greeting));
    let flags = ["--allow-domain=web.test", "--allow-domain=127.0.0.4"];
    let jail = |script: &str| trusting(&world, world.jail(&flags, script)).ran();
    for (way, via) in WAYS {
        let both = jail(&format!("curl -fsS {way} http://web.test/ https://web.test/ http://127.0.0.4/")).ok();
        assert_eq!(both.stdout, "hello from web.test\nhello from web.test\nhello from 127.0.0.4\n");
        let fronted = jail(&format!("curl -fsS {way} -H 'Host: other.test' http://web.test/"));
        if via == "http" {
            fronted.prints("from web.test")
        } else {
            fronted.says("asked that server for other.test")
        };
    }
    let unfinished = python(
        r#"s = socket.create_connection(("web.test", 80)); s.send(b"GET / HTTP/1.0\r\nHost: other.test\r\n"); s.shutdown(1); drain(s)"#,
    );
    jail(&unfinished).says("the server name that it asked for cannot be read");
    assert!(plain.requests().iter().all(|request| request.headers["host"] != "other.test"));
}

#[test]
fn the_tls_server_name_must_be_allowed_too() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let fronted = format!("--connect-to ::allowed.test: https://other.test:{}/", site.port);
    for (flags, _) in WAYS {
        let ran = allowing(&world, site.port, &[], &format!("curl -sS {flags} {fronted}")).ran();
        assert_ne!(ran.says("it asked that server for other.test").code, 0);
    }
    assert!(site.requests().is_empty());
    trusting(&world, world.command("sh")).args(["-c", &format!("curl {fronted}")]).ran().ok().prints("other.test");
}

pub fn wildcards_cover_names_below_and_a_star_covers_no_loopback() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let curl = |flags: &[&str], host: &str| world.inside(flags, &format!("curl -fsS {host}:{}", site.port));
    let [below, any, port] = ["--allow-domain=*.allowed.test:", "--allow-domain=*:", "--host-port="]
        .map(|flag| format!("{flag}{}", site.port));
    curl(&[&below, &port], "SUB.Allowed.test.").ok();
    curl(&[&below, &port], "allowed.test").exits(22);
    curl(&[&any], "other.test")
        .exits(22)
        .says(&format!("it leads to this machine. To allow it: --host-port {}", site.port));
    curl(&[&any, &port], "other.test").ok();
    assert_eq!(site.requests().len(), 2);
    world.guards(&[&any, &port], &format!("cat {}", world.write("~/canary", "x")));
}

#[test]
fn the_proxy_takes_https_urls_and_any_method() {
    let (world, site) = (World::new(), Site::start(Site::greeting));
    let script = "curl -fsS --request-target https://allowed.test:$PORT/tls http://allowed.test/; curl -fsS -X COPY allowed.test:$PORT/dav
        curl -sS --request-target https://other.test:$PORT/ http://allowed.test/";
    allowing(&world, site.port, &[], script).ran().ok().prints("brig: blocked other.test");
    assert_eq!(site.lines(), ["GET /tls", "COPY /dav"]);
}

#[test]
fn dns_knows_the_allowed_names_alone() {
    let world = World::new();
    let flags = ["--allow-domain", "nowhere.example.com"];
    // The host cannot resolve this name, so the answer is brig's own.
    world.inside(&flags, "getent ahosts nowhere.example.com").ok().prints("127.128.0.1");
    world.guards(&flags, "getent ahosts other.test");
    let lookup = python(
        "try: socket.getaddrinfo('other.test', 80)\nexcept OSError as error: print(error.errno == socket.EAI_NONAME)",
    );
    world.inside(&flags, &lookup).prints("True").says("blocked 1 lookup of other.test");
    assert_eq!(
        world
            .inside(&flags, "ls /sys/class/net 2>/dev/null; tail -n +3 /proc/net/dev | grep -vc lo:")
            .stdout
            .replace("lo\n", ""),
        "0\n"
    );
}

#[test]
fn the_summary_gives_the_flags_and_one_change_to_the_profile() {
    let world = World::new();
    let script = "curl -s https://a.test https://a.test http://b.test:8080; curl -s --noproxy '*' http://c.test";
    world
        .inside(&[], script)
        .says("blocked 2 connections to a.test:443: it is not an allowed host. To allow them: --allow-domain a.test\n")
        .says("allowed_domains: [a.test, b.test:8080, c.test]");
    assert_eq!(Vec::from_iter(audit(&world).iter().map(|line| line["verdict"].clone())), ["refused"; 4]);
}

#[test]
fn bulk_arrives_whole_on_many_connections_and_is_counted() {
    let (world, port) = (World::new(), echo_at_end("127.0.0.1:0"));
    let script = python(
        r#"
from concurrent.futures import ThreadPoolExecutor
def echo(_):
    s, data = direct(), b"x" + os.urandom(3_000_000 - 1)
    s.sendall(data[:1_000_000]); time.sleep(0.4); s.sendall(data[1_000_000:]); s.shutdown(1)
    return drain(s) == data
assert all(ThreadPoolExecutor(20).map(echo, range(20)))"#,
    );
    allowing(&world, port, &[], &script).ran().ok();
    let log = audit(&world);
    assert!(
        log.len() == 20 && log.iter().all(|line| line["sent"] == 3_000_000 && line["received"] == 3_000_000),
        "{log:?}"
    );
}

#[test]
fn of_a_names_addresses_only_the_allowed_one_is_dialled() {
    let (world, first) = (World::new(), Site::at("127.0.0.6:0", Site::greeting));
    let (port, second) = (first.port, Site::at(&format!("127.0.0.7:{}", first.port), Site::greeting));
    world.write("~/hosts", "127.0.0.6 two.test\n127.0.0.7 two.test\n");
    for (ip, counts) in [("127.0.0.6", (1, 0)), ("127.0.0.7", (1, 1))] {
        let flags = ["two.test", ip].map(|host| format!("--allow-domain={host}:{port}"));
        let jail = world.jail(&[&flags[0], &flags[1]], &format!("curl -fsSp two.test:{port}"));
        world.with_mounts("mount --bind ~/hosts /etc/hosts", &jail).ran().ok();
        assert_eq!((first.requests().len(), second.requests().len()), counts);
    }
}
