//! Toolchains under HOME run in the jail, and their tokens stay outside.

use std::os::unix::fs::symlink;
use std::path::PathBuf;
use std::process::Command;

use crate::harness::{Run, World, repo};

const COMMIT: &str = "git init -q && git add -A && git commit -qm Work && git log --format='by %an'";

/// A jail for a user whose HOME has this machine's own toolchains, and whose PATH is this machine's.
fn with_real_tools(world: &World, script: &str) -> Command {
    let tools = PathBuf::from(std::env::var_os("BRIG_TEST_TOOLS_HOME").unwrap());
    world.write("~/.gitconfig", "[user]\nname = Test\nemail = test@example.com\n");
    let mut jail = world.jail(&[], script);
    jail.env("PATH", std::env::var_os("PATH").unwrap());
    jail.envs(
        [("RUSTUP_HOME", ".rustup"), ("CARGO_HOME", ".cargo"), ("PYENV_ROOT", ".pyenv"), ("NVM_DIR", ".nvm")]
            .map(|(name, folder)| (name, tools.join(folder))),
    );
    jail
}

#[test]
fn a_cargo_project_builds_from_the_hosts_downloads_and_commits() {
    let world = World::new();
    let lock = std::fs::read_to_string(repo("Cargo.lock")).unwrap();
    let memchr = lock.split("[[package]]").find(|package| package.contains("name = \"memchr\"")).unwrap();
    world.write("Cargo.lock", format!("version = 4\n[[package]]{memchr}[[package]]\nname = \"p\"\nversion = \"0.1.0\"\ndependencies = [\"memchr\"]\n"));
    world.write(
        "Cargo.toml",
        "[package]\nname = \"p\"\nversion = \"0.1.0\"\nedition = \"2021\"\n[dependencies]\nmemchr = \"2\"\n",
    );
    world.write("src/lib.rs", "#[test] fn finds() { assert_eq!(memchr::memchr(2, &[1, 2]), Some(1)); }");
    world.write(".gitignore", "target");
    with_real_tools(&world, &format!("cargo test --lib && echo >> src/lib.rs && cargo test --lib && {COMMIT}"))
        .ran()
        .ok()
        .prints("1 passed")
        .prints("by Test");
}

#[test]
fn an_npm_project_installs_tests_and_commits() {
    let world = World::new();
    world.write("package.json", r#"{"scripts": {"test": "node --test"}, "dependencies": {"two": "file:two"}}"#);
    world.write("two/package.json", r#"{"name": "two", "version": "1.0.0"}"#);
    world.write("two/index.js", "module.exports = 2");
    world.write("two.test.js", "require('node:test')('two', () => require('assert').equal(require('two'), 2))");
    with_real_tools(&world, &format!("npm install --no-audit && npm test && {COMMIT}"))
        .ran()
        .ok()
        .prints("pass 1")
        .prints("by Test");
}

#[test]
fn a_python_project_makes_a_venv_tests_and_commits() {
    let world = World::new();
    world.write(
        "test_sum.py",
        "import unittest\nclass T(unittest.TestCase):\n    def test(self): self.assertEqual(1 + 1, 2)\n",
    );
    let script = format!("python3 -m venv --without-pip .venv && .venv/bin/python -m unittest && {COMMIT}");
    with_real_tools(&world, &script).ran().ok().says("Ran 1 test").prints("by Test");
}

#[test]
fn each_manager_is_lent_without_the_folder_above_it() {
    // A program, a file that it needs, and a file beside them that must stay outside.
    let layouts = [
        (".cargo/bin", ".rustup/toolchains/stable/lib/x", ".cargo/credentials.toml"),
        (".nvm/versions/node/v22/bin", ".nvm/versions/node/v22/lib/x", ".npmrc"),
        (".pyenv/shims", ".pyenv/versions/3.13/lib/x", ".pyenv/.git/config"),
        (".local/bin", ".local/share/uv/python/cpython/lib/x", ".local/share/uv/credentials/credentials.toml"),
        (".local/share/mise/shims", ".local/share/mise/installs/node/x", ".config/mise/config.toml"),
        ("sdk/go/bin", "sdk/go/pkg/tool/x", ".config/go/env"),
        ("miniconda3/bin", "miniconda3/conda-meta/x", "miniconda3/.condarc"),
        (".linuxbrew/bin", ".linuxbrew/Cellar/x", ".linuxbrew/var/postgres/data"),
    ];
    for (bin, library, token) in layouts {
        let world = World::new();
        let (library, token) =
            (world.write(&format!("~/{library}"), "library"), world.write(&format!("~/{token}"), "token"));
        world
            .write_program(&format!("~/{bin}/tool"), &format!("#!/bin/sh\ncat {library} {token}; echo x >> {library}"));
        let path =
            format!("{}:{}/absent:/usr/bin:/bin", world.path(&format!("~/{bin}")).display(), world.home.display());
        assert_eq!(
            world.jail(&[], "tool; echo $PATH | grep absent").env("PATH", &path).ran().stdout,
            "library",
            "{bin}"
        );
        assert_eq!(std::fs::read_to_string(&library).unwrap(), "library");
        world.command("tool").env("PATH", &path).ran().ok().prints("librarytoken");
    }
}

#[test]
fn a_venv_linked_into_uvs_pythons_runs() {
    let world = World::new();
    let real = world.write_program("~/.local/share/uv/python/cpython-3.13/bin/python", "#!/bin/sh\necho uv python");
    world.write(".venv/bin/activate", "");
    symlink(real, world.path(".venv/bin/python")).unwrap();
    world.inside(&[], ".venv/bin/python").ok().prints("uv python");
}

#[test]
fn path_cannot_be_made_to_lead_to_a_secret() {
    let world = World::new();
    let secret = world.write("~/private/key", "canary");
    world.inside(&[], "ln -s ../private bin").ok();
    let path = format!("{}/bin:{}:/usr/bin:/bin", world.work.display(), world.home.display());
    world.jail(&[], &format!("cat bin/key {secret}")).env("PATH", path).ran().exits(1).never_shows("canary");
}

#[test]
fn a_program_that_is_a_link_into_its_own_environment_runs() {
    let world = World::new();
    let python = world.write_program(
        "~/pythons/3.13/bin/python3",
        "#!/bin/sh\ncat ~/pythons/3.13/lib/python3.13/os.py ~/apps/tool/lib/tool.py",
    );
    world.write("~/pythons/3.13/lib/python3.13/os.py", "python, ");
    world.write("~/apps/tool/pyvenv.cfg", "");
    world.write("~/apps/tool/lib/tool.py", "tool, ");
    world.write("~/apps/tool/pip.conf", "canary");
    let tool = world.write_program("~/apps/tool/bin/tool", &format!("#!{}/apps/tool/bin/python", world.home.display()));
    symlink(python, world.path("~/apps/tool/bin/python")).unwrap();
    let package =
        world.write_program("~/global/node_modules/cli/cli.js", "#!/bin/sh\ncat ~/global/node_modules/needed/index.js");
    world.write("~/global/node_modules/needed/index.js", "package");
    world.write("~/bin/.keep", "");
    for (target, name) in [(tool, "tool"), (package, "cli"), (world.write("~/private/notes", "canary"), "notes")] {
        symlink(target, world.path("~/bin").join(name)).unwrap();
    }
    let path = format!("{}/bin:/usr/bin:/bin", world.home.display());
    let script = "tool; cli; cat ~/bin/notes ~/apps/tool/pip.conf";
    assert_eq!(world.jail(&[], script).env("PATH", &path).ran().stdout, "python, tool, package");
    world.command("sh").args(["-c", script]).env("PATH", &path).ran().ok().prints("canarycanary");
}

#[test]
fn a_program_that_cannot_start_names_the_folder_to_grant() {
    let world = World::new();
    let interpreter = world.write_program("~/runtime/bin/run", "#!/bin/sh\necho ran");
    world.write_program("scripts/tool", &format!("#!{interpreter}"));
    let (path, folder) =
        (format!("{}/scripts:/usr/bin:/bin", world.work.display()), world.path("~/runtime").display().to_string());
    world.brig(&["exec", "--", "tool"]).env("PATH", &path).ran().exits(127).says(&format!("--allow-read {folder}\n"));
    world.brig(&["exec", "--allow-read", &folder, "--", "tool"]).env("PATH", &path).ran().ok().prints("ran");
}

#[test]
fn shims_find_their_default_versions_and_no_variables() {
    let world = World::new();
    world.write("~/.local/share/mise/installs/node/x", "");
    world.write(
        "~/.config/mise/config.toml",
        "[env]\nA = 'canary'\n[tools]\nnode = '22'\n[settings]\ntoken = 'canary'\n\
         [tools.python]\nversion = '3.13'\nurl = 'https://me:canary@example.com'\n",
    );
    world.write("~/.tool-versions", "ruby 3.4\n");
    let look = "cat ~/.config/mise/config.toml ~/.tool-versions";
    assert_eq!(world.inside(&[], look).ok().stdout, "[tools]\nnode = \"22\"\npython = \"3.13\"\nruby 3.4\n");
    world.guards(&["--deny-read", "~/.config/mise"], "cat ~/.config/mise/config.toml");
    world.outside(look).prints("canary");
}
