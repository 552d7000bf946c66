//! Everyday programs, unconfigured, reach a server under an allowed name and not under another.

use std::os::fd::OwnedFd;
use std::path::Path;

use super::allowing;
use super::servers::{Site, listen, trusting};
use crate::harness::mock::reply;
use crate::harness::{Run, World};

/// `script` reaches `$HOST:$PORT` and prints `expected`. Outside, `wrapper` starts its shell.
#[track_caller]
fn obeys_the_list(world: &World, port: u16, flags: &[&str], wrapper: &str, script: &str, expected: &str) {
    let script = |host: &str| format!("set -e; HOST={host} PORT={port}; W=$PWD; cd $(mktemp -d); {script}");
    allowing(world, port, flags, &script("allowed.test")).ran().ok().prints(expected).never_shows("blocked");
    let refused = allowing(world, port, flags, &script("other.test")).ran().says("--allow-domain other.test");
    assert!(refused.code != 0 && !refused.stdout.contains(expected), "{refused:#?}");
    trusting(world, world.command(wrapper)).args(["sh", "-c", &script("other.test")]).ran().ok().prints(expected);
}

/// Serves the files that `make` leaves in its folder, with `@URL@` in text as the site's own.
#[track_caller]
fn fetches(flags: &[&str], make: &str, script: &str, expected: &str) {
    let world = World::new();
    world.outside(&format!("set -e; mkdir ~/site; cd ~/site; {make}")).ok();
    let root = world.path("~/site");
    let site = Site::start(move |request| {
        let path = request.path.split('?').next().unwrap();
        let index = if path.ends_with('/') { "index.html" } else { "" };
        let Ok(bytes) = std::fs::read(format!("{}{path}{index}", root.display())) else { return reply(404, &[], "") };
        let url = format!("https://{}", request.headers["host"]);
        let body = str::from_utf8(&bytes).map_or(bytes.clone(), |text| text.replace("@URL@", &url).into());
        let head = format!(
            "HTTP/1.1 200 OK\r\ncontent-type: text/html\r\nconnection: close\r\ncontent-length: {}\r\n\r\n",
            body.len()
        );
        [head.into_bytes(), body].concat()
    });
    obeys_the_list(&world, site.port, flags, "env", script, expected);
}

const PAGE: &str = "echo a page >index.html";
const REPOSITORY: &str = "git init -q r; cd r; echo a file >f; git add f; git -c user.name=t -c user.email=t@example.com commit -qm m; git update-server-info";

#[test]
fn curl() {
    fetches(&[], PAGE, "curl -fsS https://$HOST:$PORT/", "a page");
}

#[test]
fn python() {
    let code = "import sys, urllib.request as r; print(r.urlopen(sys.argv[1]).read())";
    fetches(&[], PAGE, &format!("python3 -c '{code}' https://$HOST:$PORT/"), "a page");
}

#[test]
fn node_fetch() {
    let code = "fetch(process.argv[1]).then(r => r.text()).then(console.log)";
    fetches(&[], PAGE, &format!("node -e '{code}' https://$HOST:$PORT/"), "a page");
}

#[test]
fn git_over_https() {
    fetches(&[], REPOSITORY, "git clone -q https://$HOST:$PORT/r/.git c; cat c/f", "a file");
}

#[test]
fn npm() {
    let make = r#"mkdir package; echo '{"name":"demo","version":"1.0.0"}' >package/package.json
        echo 'console.log("a package")' >package/index.js; tar czf demo.tgz package
        echo '{"name":"demo","dist-tags":{"latest":"1.0.0"},
            "versions":{"1.0.0":{"name":"demo","version":"1.0.0","dist":{"tarball":"@URL@/demo.tgz"}}}}' >demo"#;
    let script = "echo {} >package.json; npm install demo --registry https://$HOST:$PORT/ --no-audit --no-update-notifier --fetch-retries 0
        node node_modules/demo";
    fetches(&[], make, script, "a package");
}

#[test]
fn pip() {
    let make = r#"I=demo-1.dist-info; mkdir demo $I; echo 'print("a wheel")' >m.py; : >$I/RECORD
        printf 'Metadata-Version: 2.1\nName: demo\nVersion: 1\n' >$I/METADATA
        printf 'Wheel-Version: 1.0\nRoot-Is-Purelib: true\n' >$I/WHEEL
        python3 -m zipfile -c demo-1-py3-none-any.whl m.py $I
        echo '<!DOCTYPE html><a href="@URL@/demo-1-py3-none-any.whl">demo</a>' >demo/index.html"#;
    let script = "pip3 install -q demo --target t --index-url https://$HOST:$PORT/ --retries 0 --disable-pip-version-check; python3 t/m.py";
    fetches(&[], make, script, "a wheel");
}

#[test]
fn cargo() {
    let toolchain = Path::new(env!("CARGO")).ancestors().nth(2).unwrap().to_str().unwrap();
    let make = r#"mkdir -p demo-1.0.0/src de/mo; echo '// a crate' >demo-1.0.0/src/lib.rs
        printf '[package]\nname="demo"\nversion="1.0.0"\n' >demo-1.0.0/Cargo.toml; tar czf demo.crate demo-1.0.0
        printf '{"name":"demo","vers":"1.0.0","deps":[],"features":{},"cksum":"%.64s"}\n' "$(sha256sum demo.crate)" >de/mo/demo
        echo '{"dl":"@URL@/{crate}.crate"}' >config.json"#;
    let script = format!(
        r#"export PATH="{toolchain}/bin:$PATH" CARGO_HOME=$PWD/home CARGO_NET_RETRY=0 CARGO_REGISTRIES_OWN_INDEX=sparse+https://$HOST:$PORT/
        mkdir src; : >src/lib.rs; printf '[package]\nname="own"\n[dependencies]\ndemo={{version="1",registry="own"}}\n' >Cargo.toml
        cargo fetch -q; cat home/registry/src/*/demo-1.0.0/src/lib.rs"#
    );
    fetches(&["--allow-read", toolchain], make, &script, "a crate");
}

#[test]
fn git_over_ssh() {
    let world = World::new();
    // OpenSSH wants a user with an entry and a shell, which the one who runs the tests may not be.
    world.write("~/passwd", format!("git:x:1000:1000::{}:/bin/sh\n", world.home.display()));
    let as_git = world.write_program(
        "~/as-git",
        "#!/bin/sh\nexec unshare -rm sh -c 'mount --bind ~/passwd /etc/passwd && exec unshare --map-user=1000 --map-group=1000 \"$@\"' - \"$@\"",
    );
    world.outside(&format!("{as_git} ssh-keygen -qt ed25519 -N '' -f key && cd && {REPOSITORY}")).ok();
    let key = world.path("key").display().to_string();
    let config = world.write("~/sshd_config", format!("HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\n"));
    let mut sshd = world.command(&as_git);
    sshd.args(["/usr/sbin/sshd", "-i", "-f", &config]);
    let sshd = std::sync::Mutex::new(sshd);
    let port = listen("127.0.0.1:0", move |stream| {
        let socket = OwnedFd::from(stream);
        let mut sshd = sshd.lock().unwrap();
        sshd.stdin(socket.try_clone().unwrap()).stdout(socket).status().unwrap();
        sshd.stdin(std::process::Stdio::null()).stdout(std::process::Stdio::null());
    });
    let script = "GIT_SSH_COMMAND=\"ssh -i $W/key -o StrictHostKeyChecking=no\" git clone -q ssh://git@$HOST:$PORT/~/r c; cat c/f";
    obeys_the_list(&world, port, &["--allow-read", "key"], &as_git, script, "a file");
}

#[test]
fn ssh_to_a_host_allowed_for_the_web_is_told_its_flag() {
    let ran = World::new().inside(&["--allow-domain", "allowed.test"], "ssh git@allowed.test true");
    ran.exits(255).says("--allow-domain allowed.test:22");
}
