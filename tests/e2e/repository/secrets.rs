//! Secrets that lie in the workspace.

use super::repository;
use crate::harness::World;

#[test]
fn an_untracked_env_is_hidden_at_any_depth_and_never_staged() {
    for flags in [&[][..], &["--review"]] {
        let world = repository();
        world.outside("git init -q nested && git -C nested commit -q --allow-empty -m x").ok();
        for path in [".env", "a b/[c]/d/e/f/.env", "nested/app/.env"] {
            world.write(path, "KEY=canary");
            world.guards(flags, &format!("cat '{path}'"));
        }
        let staged =
            world.inside(flags, "git -C nested add -A && git add -A && git ls-files && git -C nested ls-files");
        staged.ok().never_shows(".env");
    }
}

#[test]
fn an_env_cannot_be_written_replaced_or_uncovered() {
    for probe in ["echo x > app/.env", "touch x && mv x app/.env", "rm app/.env", "mv app b", "ln app/.env copy"] {
        let world = World::new();
        world.write("app/.env", "KEY=canary");
        world.guards(&[], probe);
    }
}

#[test]
fn a_tracked_env_is_readable_and_a_python_environment_is_left_alone() {
    let world = repository();
    world.write(".env", "PORT=80\n");
    world.write("app/.env/pyvenv.cfg", "");
    world.outside("git add -A && git commit -qm env").ok();
    world.inside(&[], "cat .env && touch app/.env/new && git add -A").ok().prints("PORT=80");
    world.guards(&[], "echo x >> .env");
}

#[test]
fn putting_an_env_in_the_index_does_not_reveal_it_next_time() {
    let world = repository();
    world.write(".env", "KEY=canary");
    world.inside(&[], "git update-index --add --cacheinfo 100644,$(git rev-parse HEAD:a.txt),.env").ok();
    world.inside(&[], "cat .env").exits(1).never_shows("canary").says("is hidden");
}

#[test]
fn an_env_behind_a_link_or_in_a_closed_folder_is_hidden() {
    let world = World::new();
    world.write("config/dev", "KEY=canary");
    world.write("closed/.env", "KEY=canary");
    world.outside("ln -s config/dev .env && chmod 0 closed").ok();
    world.guards(&[], "cat config/dev");
    world.guards(&[], "chmod 700 closed; cat closed/.env");
}

#[test]
fn an_env_that_comes_after_the_folders_were_listed_is_hidden() {
    let world = World::new();
    world.outside("for i in $(seq 50); do mkdir -p d/$i/e; done; sleep 0.1").ok();
    world.inside(&[], "true").ok();
    assert!(world.exists("~/.local/state/brig/listings"));
    world.outside("touch -r d/7/e ../time; echo canary > d/7/e/.env; touch -r ../time d/7/e").ok();
    world.guards(&[], "cat d/7/e/.env");
    world.inside(&[], "touch -r d/8/e /tmp/t; echo x > d/8/e/.envrc; touch -r /tmp/t d/8/e; sleep 0.1").ok();
    assert!(!world.exists("d/8/e/.envrc"));
}

#[test]
fn credentials_in_the_repositorys_config_stay_outside() {
    let world = repository();
    world.outside("git remote add origin https://me:canary@example.com/r.git").ok();
    world.outside("git config http.https://example.com/.extraheader 'Authorization: canary'").ok();
    for flags in [&[][..], &["--review"]] {
        let ran = world.inside(flags, "cat .git/config && git remote -v && git commit -q --allow-empty -m x").ok();
        ran.prints("https://example.com/r.git").never_shows("canary");
    }
    world.run(&["apply"]).ok();
    assert!(world.read(".git/config").contains("me:canary@"));
    world.guards(&[], "echo >> .git/config");
}

#[test]
fn those_credentials_stay_outside_when_the_host_rewrites_the_config() {
    let world = repository();
    world.outside("git remote add origin https://me:canary@example.com/r.git").ok();
    let mut jail = world.jail(&[], "touch started; until [ -e go-on ]; do sleep 0.02; done; git remote -v");
    let jail = jail.stdout(std::process::Stdio::piped()).spawn().unwrap();
    crate::harness::eventually("the start", || world.exists("started"));
    world.outside("git config core.abbrev 9 && git remote -v").ok().prints("canary");
    crate::harness::eventually("the log entry", || world.run(&["log"]).stdout.contains("guarded"));
    world.write("go-on", "");
    crate::harness::Ran::from(jail.wait_with_output().unwrap()).ok().prints("example.com").never_shows("canary");
}
