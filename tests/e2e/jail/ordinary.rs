//! Everyday work that other sandboxes break.

use super::{abis, python};
use crate::harness::{Run, World};

#[test]
fn temp_files_sockets_and_terminals_work() {
    let world = World::new();
    let chores = [
        "mktemp && mktemp -d".to_owned(),
        "zsh -c 'cat <<END\nhere\nEND'".to_owned(),
        "test $(whoami) = $USER && test -d ~ && touch ~/.lock && mv ~/.lock ~/.config".to_owned(),
        python("import shutil; os.makedirs('a/b'); os.mkdir('c'); os.rename('a/b', 'c/b'); shutil.rmtree('c')"),
        python("import multiprocessing; multiprocessing.Lock(); os.openpty()"),
        python(
            "for p in os.environ['TMPDIR'] + '/s', 's':\n  s = socket.socket(socket.AF_UNIX); s.bind(p); s.listen(); socket.socket(socket.AF_UNIX).connect(p); os.remove(p)",
        ),
        python(
            "s = socket.create_server(('127.0.0.1', 0)); socket.create_connection(('localhost', s.getsockname()[1]))",
        ),
    ];
    for abi in abis() {
        world
            .jail(&[], &format!("set -e\n{}", chores.join("\n")))
            .env("BRIG_TEST_LANDLOCK_ABI", abi)
            .ran()
            .ok()
            .prints("here");
    }
    world.jail(&[], "mktemp").env_remove("TMPDIR").ran().ok();
}

#[test]
fn the_top_level_links_are_the_hosts() {
    let world = World::new();
    let links = "readlink /bin /sbin /lib /lib64; /bin/true";
    assert_eq!(world.inside(&[], links).ok().stdout, world.outside(links).stdout);
}

/// Chromium's own sandbox needs the namespaces that the jail refuses.
#[test]
fn headless_chromium_renders_a_page() {
    let world = World::new();
    world.write("page.html", "<body><script>document.write('sum ' + (2 + 3))</script>");
    let flags = "--headless --no-sandbox --disable-gpu --no-first-run --disable-background-networking --disable-component-update --disable-sync";
    world.inside(&[], &format!("chromium {flags} --dump-dom page.html")).ok().prints("sum 5");
}

#[test]
fn an_allowed_name_resolves_for_a_client_that_asks_only_for_ipv4() {
    World::new().inside(&["--allow-domain", "allowed.test"], "getent ahostsv4 allowed.test").ok().prints("127.128.0.1");
}
