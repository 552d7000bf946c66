//! Everyday work in a jail that cannot remap paths or users.

use super::*;
use crate::harness::Backend;

#[test]
fn the_jail_has_an_account_with_its_own_home() {
    let script = "set -e; test $(whoami) = $USER; test $(id -u $USER) = $(id -u); ssh -G a.test >/dev/null
        test $(node -p 'os.userInfo().homedir') = $HOME";
    let world = World::new();
    jail(&world, &[], script).ran().ok();
    let code = "import pwd\nassert pwd.getpwuid(0).pw_name == 'root' and pwd.getpwuid(os.getuid()).pw_dir == os.environ['HOME']
s = socket.socket(socket.AF_UNIX); s.connect('/var/run/nscd/socket'); os.write(s.fileno(), b'junk'); assert s.recv(9) == b''
s = socket.socket(socket.AF_UNIX); s.connect('/var/run/nscd/socket'); assert s.recv(9) == b''";
    python(&world, &[], code).ok();
}

#[test]
fn a_server_can_look_up_the_addresses_to_listen_on() {
    let code = "for flags in 0, socket.AI_PASSIVE: assert len(socket.getaddrinfo(None, 80, type=socket.SOCK_STREAM, flags=flags)) == 2";
    python(&World::new(), &[], code).ok();
}

#[test]
fn a_relative_path_leads_from_the_copy_to_a_grant_and_to_nothing_else() {
    let world = World::new();
    ["~/library/file", "~/other/file"].iter().for_each(|path| drop(world.write(path, "text")));
    jail(&world, &["--allow-write=../library"], "cat ../library/file > ../library/new").ran().ok();
    assert_eq!(world.read("~/library/new"), "text");
    jail(&world, &["--allow-read=.."], "cat ../library/file ../other/file").ran().ok();
    guards(&world, &["--allow-read=../library"], &["cat ../other/file", "touch ../library/more"]);
    guards(&world, &[], &["cat ../library/file"]);
}

#[test]
fn jails_that_start_at_once_in_one_folder_all_run() {
    let world = World::new();
    let jails = Vec::from_iter((0..8).map(|number| jail(&world, &[], &format!("touch {number}")).spawn().unwrap()));
    jails.into_iter().for_each(|mut jail| assert!(jail.wait().unwrap().success()));
    assert_eq!(world.outside("ls | wc -l").stdout, "8\n");
}

#[test]
fn git_python_node_and_a_compiler_work() {
    Backend::Landlock.run(|| {
        let world = World::new();
        world.write("~/.gitconfig", "[user]\nname = t\nemail = t@example.com");
        world.write("test_sum.py", "import unittest\nclass T(unittest.TestCase):\n def test(self): assert 1 + 1 == 2");
        world.write("package.json", r#"{"scripts": {"test": "node -p 2+3"}, "dependencies": {"own": "file:own"}}"#);
        world.write("own/package.json", r#"{"name": "own", "version": "1.0.0"}"#);
        world.write("main.c", "int main(void) { return 0; }");
        world.write(".gitignore", ".venv\nnode_modules\n");
        let work = "set -e; python3 -m venv --without-pip .venv; .venv/bin/python -m unittest
            npm install --offline --no-audit; npm test; cc main.c; ./a.out
            git init -q; git add -A; git commit -qm Work";
        world.inside(&[], work).ok().prints("\n5\n").says("Ran 1 test");
        world.outside("git log --format=%s").ok().prints("Work");
    });
}

#[test]
fn settings_above_the_copy_read_as_empty() {
    let world = World::new();
    let settings = world.write("~/.cargo/config.toml", "# canary\n[net]\nretry = 1\n");
    let search = format!("wc -c < {settings}; cat {settings}");
    jail(&world, &[], &search).ran().ok().prints("0\n").never_shows("canary");
    world.outside(&search).prints("canary");
    guards(&world, &[], &[&format!("echo >> {settings}")]);
}
