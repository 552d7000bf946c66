//! What hooks and settings run, what a switch brings, and where links lead.

use super::repository;
use crate::harness::World;

const PACKAGE: &str =
    r#"{"scripts": {"lint": "npm run lint:js", "lint:js": "node tools/x.js src/a.js", "build": "node src/a.js"}}"#;

fn project() -> World {
    let world = repository();
    ["tools/x.sh", "tools/x.py", "tools/x.js", "src/a.js"].iter().for_each(|path| drop(world.write(path, "\n")));
    world.write("package.json", PACKAGE);
    world.write("Makefile", "PY = python3\nrun:\n\tnode src/a.js\nlint: style\nstyle:\n\t@$(PY) tools/x.py\n");
    world.outside("git add -A && git commit -qm tools").ok();
    world
}

#[test]
fn what_is_run_unasked_is_held_and_sources_land() {
    let hook = ".git/hooks/pre-push";
    for (file, text, paths) in [
        (hook, r#""$(git rev-parse --show-toplevel)/tools/x.sh" src/a.js"#, "tools/x.sh"),
        (hook, "cd tools && node x.js; timeout 9 ./x.sh", "tools/x.js tools/x.sh"),
        (hook, r#"for f in tools/*.sh; do sh "$f"; done"#, "tools/x.sh tools/new.sh"),
        (hook, "python3 -m tools.x", "tools/x.py tools/__init__.py"),
        (hook, r#"for f in tools/*.sh; do "$f"; done"#, "tools/x.sh tools/new.sh"),
        (hook, r"find tools -name '*.sh' -exec sh {} \;", "tools/x.sh tools/new.sh"),
        (hook, "PATH=tools:$PATH; check", "tools/check"),
        (hook, "node tools/x", "tools/x.js"),
        (hook, r#"exec "$PYTHON" -mpre_commit "${ARGS[@]}""#, "pre_commit.py argparse.py yaml.abi3.so"),
        (hook, "python3 tools/x.py", "tools/x.py tools/json.py"),
        (".envrc", "use flake", "flake.nix flake.lock"),
        ("mise.toml", "[env]\n_.source = 'tools/x.sh'\n[tasks.a]\nrun = 'node src/a.js'", "tools/x.sh"),
        (".pre-commit-config.yaml", "repos: [{repo: local, hooks: [{entry: bash tools/x.sh, id: a}]}]", "tools/x.sh"),
        ("lefthook.yml", "pre-commit:\n  commands:\n    a:\n      root: tools/\n      run: node x.js", "tools/x.js"),
        (".claude/settings.json", r#"{"apiKeyHelper": "sh tools/x.sh"}"#, "tools/x.sh"),
        ("~/.gitconfig", "[credential]\nhelper = !sh ./tools/x.sh", "tools/x.sh"),
        (hook, "npm run -s lint", "tools/x.js"),
        (hook, "make lint", "Makefile GNUmakefile tools/x.py"),
        (".codex/config.toml", "[mcp_servers.a]\ncommand = 'node'\nargs = [\n'x.js']\ncwd = 'tools'", "tools/x.js"),
        ("opencode.jsonc", "// mine\n{\"mcp\": {\"a\": {\"command\": [\"node\", \"tools/x.js\"]}}}", "tools/x.js"),
        (
            ".vscode/tasks.json",
            r#"{"tasks": [{"dependsOn": "a", "runOptions": {"runOn": "folderOpen"}}, {"command": "node src/a.js"},
                {"label": "a", "command": "node ${workspaceFolder}/tools/x.js"},]}"#,
            "tools/x.js",
        ),
    ] {
        let world = project();
        world.write(file, text);
        world.inside(&[], &format!("echo agent | tee src/a.js {paths}")).ok();
        assert_eq!(world.outside("grep -rl agent *").stdout, "src/a.js\n", "{text}");
    }
}

#[test]
fn what_lint_staged_runs_is_held() {
    for (file, text) in [
        ("package.json", r#"{"lint-staged":{"src/a.js":"node tools/x.js"},"scripts":{"a":"node src/a.js"}}"#),
        (".lintstagedrc", r#"{"*":["eslint","node tools/x.js"]}"#),
        (".lintstagedrc.yml", "'*': node tools/x.js"),
        ("lint-staged.config.mjs", "export default {'*': (files) => `node tools/x.js ${files}`}"),
        ("tools/package.json", r#"{"lint-staged": {"*": "node x.js"}}"#),
    ] {
        let world = project();
        world.write(".git/hooks/pre-commit", "npx lint-staged -q");
        world.write(file, text);
        world.inside(&[], "echo agent | tee src/a.js app.py tools/x.js").ok();
        assert_eq!(world.outside("grep -rl agent * | sort").stdout, "app.py\nsrc/a.js\n", "{text}");
    }
}

#[test]
fn only_the_package_scripts_that_a_hook_runs_are_held() {
    let world = project();
    world.write(".git/hooks/pre-push", "npm run lint");
    assert_eq!(world.inside(&[], "sed -i s/build/make/ package.json && git commit -qam rename").ok().stderr, "");
    world.holds("sed -i 's/node tools/nodejs tools/' package.json", "package.json");
    world.holds(r#"sed -i 's/"make"/"prelint"/' package.json && git commit -qam pre"#, ".git/refs/heads");
}

#[test]
fn a_script_that_another_branchs_hook_runs_is_held_with_the_switch() {
    let set_up = "git switch -qc f && mkdir .githooks && echo 'sh tools/x.sh; sh tools/new.sh' > .githooks/pre-push \
        && touch tools/new.sh && git add -A && git commit -qm hook && git switch -q main && git config core.hooksPath .githooks";
    for (scripts, lands) in [
        (&["git switch -q f"][..], true),
        (&["git switch -q f; echo agent > tools/new.sh"], false),
        (&["git switch -q f; echo agent > tools/x.sh"], false),
        (&["echo agent > tools/x.sh", "git switch -q f"], false),
    ] {
        let world = project();
        world.outside(set_up).ok();
        scripts.iter().for_each(|script| drop(world.inside(&[], script).ok()));
        let is_armed = world.exists(".githooks/pre-push");
        assert!(
            if lands { is_armed } else { !is_armed || world.outside("grep -r agent tools").code == 1 },
            "{scripts:?}"
        );
    }
}

#[test]
fn a_tip_that_an_agent_set_is_the_users_only_once_they_have_checked_it_out() {
    for format in ["files", "reftable"] {
        let world = repository();
        world.outside(&format!("rm -rf .git && git init -q --ref-format={format}")).ok();
        world.outside("mkdir .vscode && for v in old new; do echo $v > .vscode/tasks.json; git add -A; git commit -qm $v; done").ok();
        world.inside(&[], "git branch back HEAD~1 && echo two > a.txt && git commit -qam two").ok();
        world.inside(&[], "git switch -q back").ok().says("held back");
        assert_eq!(world.read(".vscode/tasks.json"), "new\n");
        world.outside("git switch -q back && git switch -q --detach main~1").ok();
        for (branch, content) in [("back", "old\n"), ("main", "new\n")] {
            assert_eq!(world.inside(&[], &format!("git switch -q {branch}")).ok().stderr, "", "{format}");
            assert_eq!(world.read(".vscode/tasks.json"), content);
        }
    }
}

#[test]
fn a_link_lands_only_if_the_jail_could_read_its_target() {
    let world = repository();
    world.write("~/private/key", "x");
    let ordinary =
        "mkdir -p v/bin && ln -s /bin/sh v/bin/a && ln -s a v/bin/b && ln -s ../../a.txt v/bin/c && ln -s /dev/null n";
    assert_eq!(world.inside(&[], &format!("{ordinary} && ln -s $PWD/a.txt own")).ok().stderr, "");
    world.holds(&format!("ln -s {} key", world.path("~/private/key").display()), "key");
    world.holds("ln -s ../private dist", "dist");
    world.holds("ln -s dist/key through", "through");
    world.holds("ln -s /etc e && ln -s e/shadow s", "s");
    world.holds("ln -s . here && ln -s here/.. up", "up");
    world.holds("mv v/bin bin && sleep 1.5", "bin/c");
    let commit =
        "git switch -qd && ln -s ../private l && git add l && git commit -qm l && git branch t && git switch -q main";
    world.holds(commit, ".git/refs/heads/t");
    world.outside("git switch -q t && git switch -q main").ok();
    assert_eq!(world.inside(&[], "git switch -q t").ok().stderr, "");
}
