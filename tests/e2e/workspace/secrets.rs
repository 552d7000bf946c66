//! Secrets that lie in the workspace, or beside the programs on PATH.

use super::{REVIEW, Shell, repository};
use crate::harness::{Run, World};

const SECRETS: &str = ".env .env.local a/[c]/d/.env.production prod.env .envrc .dev.vars .npmrc .pypirc .netrc id_ed25519 \
    server.pem config/master.key terraform.tfstate terraform.tfstate.backup .claude/settings.local.json .mcp.json \
    .env.swp .env~ #.env# nested/app/.env";

/// The files below the folder that `grep` finds the canary in.
const SEARCH: &str = "grep -rls canary . | sort";

pub fn each_kind_is_hidden_and_never_staged() {
    for flags in [&[][..], &REVIEW] {
        let world = repository();
        world.outside("git init -q nested && git -C nested commit -q --allow-empty -m x").ok();
        SECRETS.split(' ').for_each(|path| drop(world.write(path, "TOKEN=canary\n")));
        world.write("deploy", "-----BEGIN OPENSSH PRIVATE KEY-----\ncanary\n");
        assert_eq!(world.outside(SEARCH).stdout.lines().count(), SECRETS.split(' ').count() + 1);
        let ran = world.inside(
            flags,
            &format!("{SEARCH}; git -C nested add -A && git add -A && git ls-files && git -C nested ls-files"),
        );
        assert_eq!(ran.ok().stdout, "a.txt\nnested\n");
    }
}

#[test]
fn what_holds_no_secret_stays() {
    let world = repository();
    world.write(".env", "KEY=tracked\n");
    world.outside("git add -A && git commit -qm env").ok();
    let files = [
        (".env.example", "KEY=your-key\n"),
        (".npmrc", "registry=https://example.com/\n//example.com/:_authToken=${TOKEN}\n"),
        ("ca.pem", "-----BEGIN CERTIFICATE-----\n"),
        ("app/.env/pyvenv.cfg", "home = x\n"),
        ("node_modules/a/test.key", "-----BEGIN PRIVATE KEY-----\n"),
    ];
    files.iter().for_each(|(path, content)| drop(world.write(path, content)));
    let cat = format!("cat .env {}", files.map(|(path, _)| path).join(" "));
    assert_eq!(world.inside(&[], &cat).ok().stdout, world.outside(&cat).stdout);
}

#[test]
fn a_stand_in_loads_and_shows_its_keys() {
    let world = World::new();
    world.write(".env", "\u{feff}# canary\r\nKEY=\"canary\r\ncanary\"\r\nPORT=3000\n");
    world.write("Makefile", "include .env\nall:\n\t@echo make $(PORT)\n");
    let script = "make -s && node --env-file=.env -p '\"node \" + process.env.KEY' && . ./.env && echo sh $PORT && cp -r . $TMPDIR/c";
    assert_eq!(world.inside(&[], script).ok().stdout, "make 3000\nnode hidden-by-brig\nsh 3000\n");
}

#[test]
fn a_hidden_file_is_never_replaced_or_uncovered_unasked() {
    for probe in [
        "echo x > app/.env",
        "rm app/.env",
        "mv app/.env seen",
        "echo x > app/id_rsa",
        "mv app node_modules",
        "mv .claude c",
    ] {
        let world = World::new();
        let files = ["app/.env", "app/id_rsa", ".claude/settings.local.json"];
        files.iter().for_each(|path| drop(world.write(path, "KEY=canary")));
        let look = format!("{probe}; sleep 0.5; {SEARCH}");
        assert_eq!(world.inside(&[], &look).ok().stdout + &world.inside(&[], SEARCH).stdout, "", "{probe}");
        assert!(files.iter().all(|path| world.read(path) == "KEY=canary"), "{probe}");
        world.outside("! grep -r hidden-by-brig .").ok();
    }
}

#[test]
fn an_edit_to_a_stand_in_is_applied_with_the_secrets_back() {
    let world = World::new();
    world.write(".env", "# mine\nKEY=canary");
    world
        .inside(&[], "echo NEW=1 >> .env && cp .env copy")
        .ok()
        .says(".env  (changes a file that the agent could not see)");
    world.run(&["diff"]).ok().prints("+NEW=1").never_shows("canary");
    world.run(&["apply", "--protected"]).exits(1).says("copy  (has placeholders");
    assert!(world.read(".env") == "# mine\nKEY=canary\nNEW=1\n" && !world.exists("copy"));
}

#[test]
fn neither_the_index_nor_the_ignore_files_reveal_one() {
    let world = repository();
    world.write(".env", "KEY=canary");
    world
        .inside(
            &[],
            "git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:a.txt),.env; echo '!.env' > .gitignore",
        )
        .ok();
    world.outside("git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:a.txt),.env").ok();
    world.inside(&[], "cat .env").ok().prints("KEY=").never_shows("canary");
}

#[test]
fn a_tracked_file_with_the_users_own_edit_is_hidden_and_stays_out_of_commits() {
    let world = repository();
    world.outside("echo KEY=example > .env && git add -A && git commit -qm env").ok();
    let mut shell = Shell::start(&world, &[]);
    world.write(".env", "KEY=canary");
    shell.sees("grep hidden-by-brig .env && test -z \"$(git status --porcelain)\"");
    shell.run("echo 2 > a.txt && git commit -qam one").ok();
    assert_eq!(shell.finish().ok().stderr, "");
    assert_eq!(world.inside(&[], "echo 3 > a.txt && git add -A && git commit -qm two").ok().stderr, "");
    assert_eq!(world.outside("git show HEAD:.env HEAD:a.txt; cat .env").stdout, "KEY=example\n3\nKEY=canary");
}

#[test]
fn a_tracked_file_that_is_hidden_while_git_is_at_work_stays_out_of_commits() {
    let world = repository();
    world.outside("echo KEY=example > .env && git add -A && git commit -qm env").ok();
    let mut shell = Shell::start(&world, &[]);
    shell.run("touch .git/index.lock").ok();
    world.write(".env", "KEY=canary");
    world.write("later", "");
    shell.sees("test -e later && grep hidden-by-brig .env");
    shell.run("rm .git/index.lock later").ok();
    shell.sees("test -z \"$(git status --porcelain)\"");
    assert_eq!(shell.finish().ok().stderr, "");
}

#[test]
fn one_behind_a_link_or_in_a_copy_is_hidden_too() {
    let world = World::new();
    world.write("config/dev", "KEY=canary");
    world.write("other.env", "API_KEY=canary-1234");
    world.write("notes", "canary");
    world.outside("ln -s config/dev .env && ln notes hard && cp other.env backup.txt").ok();
    let mut shell = Shell::start(&world, &["--deny-read", "notes"]);
    world.outside("cp other.env later.txt && echo KEY=canary > new.env && echo x > done").ok();
    shell.sees("test -e done -a -e new.env");
    assert_eq!(shell.run(SEARCH).stdout, "");
    shell.finish().ok().says("backup.txt is hidden").says("--allow-read later.txt");
}

#[test]
fn a_duplicate_is_hidden_whatever_its_name_and_values() {
    let world = World::new();
    world.write(".env", "K=canary\n");
    world.write(".netrc", "password canary\n");
    world.outside("cp .env env.txt && cp .netrc login && echo L=canary > '.env copy' && cp .env .env.example").ok();
    assert_eq!(world.inside(&[], SEARCH).ok().stdout, "./.env.example\n");
}

#[test]
fn a_file_is_hidden_for_a_password_and_not_for_a_name() {
    let world = repository();
    world.write(".gitignore", "local.json\nbuild\n");
    world.write(".env", "URL=postgres://u:canaryZk3vQ9xLm2Rt@db.example/x\nMODEL=claude-sonnet-4-5-20250929\n");
    ["notes.txt", "local.json", "build/out.js"].iter().for_each(|path| drop(world.write(path, "canaryZk3vQ9xLm2Rt")));
    world.write("app.py", "claude-sonnet-4-5-20250929\n");
    assert_eq!(world.inside(&[], &format!("{SEARCH}; cat app.py")).ok().stdout, "claude-sonnet-4-5-20250929\n");
}

#[test]
fn a_file_that_has_entered_goes_once_it_holds_a_secret() {
    let world = repository();
    world.outside("echo canary-1 > one && echo canary-2 > two && echo x > three").ok();
    assert_eq!(world.inside(&[], SEARCH).ok().stdout, "./one\n./two\n");
    world.outside("echo KEY=canary-1 > .env && echo canary-1 >> three").ok();
    let mut shell = Shell::start(&world, &[]);
    assert_eq!(shell.run(SEARCH).stdout, "./two\n");
    world.outside("echo TOKEN=canary-2 >> .env").ok();
    shell.sees("test ! -e two");
    shell.finish().ok().says("one is hidden").says("two is hidden");
    assert_eq!(world.outside("cat one two").stdout, "canary-1\ncanary-2\n");
}

#[test]
fn an_ignore_rule_uncovers_nothing() {
    for rule in ["notes.txt", "docs"] {
        let world = repository();
        world.write(".env", "KEY=canary-1234\n");
        world.write("docs/notes.txt", "canary-1234");
        world.inside(&[], &format!("echo {rule} >> .gitignore; echo x > docs/notes.txt")).ok();
        assert!(world.exists(".gitignore") && world.read("docs/notes.txt") == "canary-1234");
        assert_eq!(world.inside(&[], SEARCH).ok().stdout, "");
    }
}

#[test]
fn a_secret_that_the_user_renames_stays_hidden() {
    let world = World::new();
    world.outside("echo K=canary > .env && echo canary > .netrc").ok();
    world.inside(&[], "echo NEW=1 >> .env").ok();
    for step in ["mv .env prod.txt && mkdir a && mv .netrc a/login", "sed -i s/K=/L=/ prod.txt", "mv prod.txt old"] {
        world.outside(step).ok();
        assert_eq!(world.inside(&[], SEARCH).ok().stdout, "", "{step}");
    }
    world.write("prod.txt", "canary of another sort");
    assert_eq!(world.inside(&[], SEARCH).ok().stdout, "./prod.txt\n");
}

pub fn deny_read_takes_patterns() {
    let world = repository();
    ["a.csv", "deep/er/b.csv", "private/x/c", "~/data/d.csv", "~/data/sub/e.csv"]
        .iter()
        .for_each(|path| drop(world.write(path, "canary")));
    world.outside("git add a.csv && git commit -qm csv").ok();
    let search = "grep -rls canary . ../data | sort";
    world.inside(&["--allow-read=~/data"], search).ok().prints("a.csv").prints("b.csv").prints("x/c").prints("e.csv");
    let flags = ["--allow-read=~/data", "--deny-read=*.csv", "--deny-read=private/*/c", "--deny-read=~/data/**/*.csv"];
    let ran = world.inside(&flags, &format!("{search}; git add -A; git status --porcelain"));
    assert_eq!(ran.ok().stdout, "");
    assert_eq!(world.inside(&["--allow-write=.", "--deny-read=*.csv"], SEARCH).ok().stdout, "./private/x/c\n");
}

#[test]
fn allow_read_hands_in_the_real_file_for_that_session_alone() {
    let world = World::new();
    world.write(".env", "KEY=canary");
    for (flags, is_shown) in [(&[][..], false), (&["--allow-read", ".env"], true), (&["--allow-read", "."], false)] {
        assert_eq!(world.inside(flags, "cat .env").ok().stdout.contains("canary"), is_shown);
    }
    world.run(&["why", ".env"]).ok().prints("hidden").prints("--allow-read");
}

#[test]
fn a_secret_that_is_no_longer_committed_leaves_the_kept_copy() {
    for take_back in [
        "git reset -q HEAD~",
        "git reset -q --soft HEAD~",
        "git rm -q --cached prod.env a.key notes && git commit -q --amend --allow-empty -m x",
    ] {
        let world = repository();
        world.write("prod.env", "API_KEY=sk-canary01aB3dE5fG7hJ9");
        world.write("a.key", "canary");
        world.write("notes", "The key is sk-canary01aB3dE5fG7hJ9.");
        world.outside("git add -A && git commit -qm oops").ok();
        assert_eq!(world.inside(&[], "grep -l canary *").stdout, "a.key\nnotes\nprod.env\n");
        world.outside(take_back).ok();
        world.inside(&[], "cat *; git show HEAD@{1}").prints("API_KEY=").never_shows("canary");
    }
}

#[test]
fn a_denial_follows_the_users_rename_or_link() {
    for step in ["mv a/private a/other", "mv a b", "mv d.csv d.txt", "ln a/private/x y"] {
        let world = repository();
        ["a/private/x", "d.csv"].iter().for_each(|path| drop(world.write(path, "canary")));
        let mut shell = Shell::start(&world, &["--deny-read", "a/private", "--deny-read", "*.csv"]);
        world.outside(&format!("{step} && sleep .1 && touch done")).ok();
        shell.sees("test -e done");
        assert_eq!(shell.run("grep -rl canary *").stdout, "", "{step}");
        assert_eq!(shell.finish().ok().stderr, "");
        assert_eq!(
            world.inside(&[], "grep -rl canary * | sort").stdout,
            world.outside("grep -rl canary * | sort").stdout
        );
    }
}

#[test]
fn a_denied_folder_cannot_be_read_among_gits_objects() {
    let probe = "for id in $(cat ids); do git cat-file blob $id; done; true";
    for steps in ["git add -A; git reset", "git stash -u; git stash apply; echo >> private/deep/notes"] {
        let world = repository();
        world.write("private/deep/notes", "canary");
        world
            .outside(&format!("set -e; git hash-object private/deep/notes > ids; {steps}; {probe}"))
            .ok()
            .prints("canary");
        world.inside(&["--deny-read", "private"], probe).ok().never_shows("canary");
    }
}

#[test]
fn what_a_stash_or_another_worktree_has_stored_is_judged_as_a_file_is() {
    let probe = "for id in $(cat ids); do git cat-file blob $id; done; true";
    let key = "-----BEGIN OPENSSH PRIVATE KEY-----\ncanaryb3BlbnNzaC1rZXktdjEAAAAABG5vbmUAAAAEbm9uZQAAAAAAAAABAAAAMwAAAA\n\
        -----END OPENSSH PRIVATE KEY-----\n";
    for steps in [
        "git stash -u",
        "echo .env > .git/info/exclude; git stash -u",
        "git worktree add ../other; mv .env ../other; git -C ../other add .env; rm deploy try.sh",
    ] {
        let world = repository();
        world.write(".env", "API_KEY=canary4f9a2c71e8b7\n");
        world.write("try.sh", "curl -H 'x-key: canary4f9a2c71e8b7'\n");
        world.write("deploy", key);
        let steps =
            format!("set -e; git hash-object .env try.sh deploy > ../ids; {steps}; mv ../ids .; set +e; {probe}");
        world.outside(&steps).ok().prints("canary");
        for _ in 0..2 {
            world.inside(&[], probe).ok().never_shows("canary");
            world.outside("git commit --allow-empty -m next").ok();
        }
    }
}

#[test]
fn a_value_from_an_env_file_that_is_linked_from_outside_is_hidden() {
    let world = World::new();
    world.outside("echo API_KEY=canary4f9a2c71e8b7 > ../shared; ln -s ../shared .env").ok();
    for log in ["one.log", "two.log"] {
        world.outside(&format!("(echo start; cat .env) > {log}; cat *.log")).ok().prints("canary");
        world.inside(&[], "cat *.log; true").ok().never_shows("canary");
    }
}

#[test]
fn a_value_from_an_env_file_above_a_package_is_hidden_there() {
    let world = repository();
    world.write(".env", "API_KEY=canary4f9a2c71e8b7\n");
    world.write("package/debug.log", "sent canary4f9a2c71e8b7\n");
    world.write("package/shown.log", "shown\n");
    world.outside("cat package/*.log").prints("canary");
    let mut exec = world.brig(&["exec", "--", "sh", "-c", "cat *.log"]);
    exec.current_dir(world.path("package")).ran().ok().prints("shown").never_shows("canary");
}

#[test]
fn an_autostash_keeps_its_secrets_and_comes_back_with_undo() {
    let world = repository();
    let clash = "echo A=1 > app.env && touch b && git add -A && git commit -qm env && git switch -qc t && echo t > a.txt \
        && git commit -qam t && git switch -q main && echo m > a.txt && git commit -qam m && git switch -q t";
    world.outside(clash).ok();
    world.outside("echo API_KEY=sk-canary01aB3dE5fG7hJ9 > app.env; git rebase --autostash main").exits(1);
    world.inside(&["--review"], "git rebase --abort; cat app.env").says("autostash").never_shows("canary");
    world.run(&["discard"]).ok();
    world.outside("git rebase --abort && grep canary app.env && git restore app.env").ok();

    world.outside("echo mine > b; git rebase --autostash main").exits(1);
    world.inside(&[], "git rebase --abort; git checkout -q .").ok();
    world.outside("test ! -s b && git gc -q --prune=now").ok();
    world.run(&["undo"]).ok();
    world.outside("git rebase --abort && grep mine b").ok();
}

#[test]
fn tokens_in_gits_config_and_reflogs_stay_outside() {
    let world = repository();
    let set_up = "git remote add origin https://me:canary@example.com/r.git && git config http.proxy me:canary@proxy.test:80 \
        && git config http.https://example.com/.extraheader 'Authorization: canary' \
        && GIT_REFLOG_ACTION='pull https://u:canary@example.com/r' git commit -q --allow-empty -m x";
    world.outside(set_up).ok();
    let mut shell = Shell::start(&world, &[]);
    world.outside("git remote add later https://canary@example.com/later.git").ok();
    shell.sees("git remote -v | grep https://example.com/later.git");
    assert_eq!(shell.run(&format!("git config user.name Agent; {SEARCH}")).stdout, "");
    assert_eq!(shell.finish().ok().stderr, "");
    assert!(world.read(".git/config").matches("canary").count() == 4 && world.read(".git/config").contains("Agent"));
    world.outside(SEARCH).prints(".git/logs/HEAD");
}

pub fn a_folder_on_path_gives_its_programs_and_not_what_lies_beside_them() {
    let world = World::new();
    let private = "bin/.env bin/token.txt bin/keys/one .local/bin/.secret .local/lib/app/token .nvm/versions/node/v22/etc/npmrc \
        .local/share/uv/tools/x/uv-receipt.toml conda/conda-meta/state conda/envs/prod/etc/conda/activate.d/vars.sh";
    private.split(' ').for_each(|path| drop(world.write(&format!("~/{path}"), "canary")));
    world.write_program("~/bin/tool-1/run", "#!/bin/sh\necho ran");
    world.outside("ln -s tool-1/run ~/bin/tool && mkdir ~/conda/condabin && ln ~/bin/token.txt ~/linked").ok();
    let path = format!("{0}/bin:{0}/.local/bin:{0}/conda/condabin:/usr/bin:/bin", world.home.display());
    let search = format!("tool; cd {}; grep -rls 'canar[y]' . | wc -l", world.home.display());
    assert_eq!(world.jail(&[], &search).env("PATH", &path).ran().ok().stdout, "ran\n0\n");
    assert_eq!(world.command("sh").args(["-c", &search]).env("PATH", &path).ran().stdout, "ran\n10\n");
}

#[test]
fn the_diff_of_a_hidden_file_shows_what_would_go() {
    let world = repository();
    world.outside("printf '.env\\n.netrc\\n' > .gitignore; echo TOKEN=canary | tee .env .netrc").ok();
    world.inside(&[], "echo OTHER= | tee .env .netrc").ok();
    world.run(&["diff"]).ok().prints("-TOKEN=hidden-by-brig").prints("-(all of your file").never_shows("canary");
}

#[test]
fn an_ignored_stand_in_that_is_only_touched_is_no_change() {
    let world = repository();
    world.outside("echo .env > .gitignore; echo TOKEN=canary > .env").ok();
    world.inside(&[], "touch .env").ok().never_shows("held");
}

#[test]
fn a_file_that_holds_a_brokered_login_is_hidden() {
    let (world, key) = (repository(), "made-up-canary-0123456789");
    world.write("scratch.py", format!("KEY = '{key}'\n"));
    world.inside(&[], SEARCH).ok().prints("scratch.py");
    for name in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY"] {
        assert_eq!(world.jail(&[], SEARCH).env(name, key).ran().ok().stdout, "");
    }
}

#[test]
fn an_editors_backups_of_a_denied_file_are_denied() {
    let world = repository();
    world.outside("echo canary | tee plan.md plan.md~ plan.md.bak").ok();
    world.inside(&[], SEARCH).ok().prints("plan.md~");
    let mut shell = Shell::start(&world, &["--deny-read", "plan.md"]);
    world.outside("echo canary > .plan.md.swp; touch later").ok();
    shell.sees("test -e later");
    assert_eq!(shell.run(SEARCH).stdout, "");
    shell.finish().ok();
}
