//! Secrets that have strayed from their files: into git's folder and objects, logs and build output.

use super::{Shell, repository};
use crate::harness::eventually;

const OBJECTS: &str =
    "git cat-file --batch-all-objects --batch-check='%(objectname)' | xargs -n1 git cat-file -p; cat .env";

#[test]
fn backups_of_gits_config_and_hooks_with_tokens_stay_outside() {
    let world = repository();
    let set_up = "git config http.extraHeader canary && cp .git/config .git/config~ && printf 'b0VIM\\0canary' > .git/.config.swp \
        && git remote add origin https://me:canary@example.com/r && cp .git/config .git/old \
        && git config core.sshCommand 'sshpass -p canary ssh' && echo 'curl https://me:canary@example.com' > .git/hooks/a \
        && echo API_TOKEN=canaryZk3vQ9xLm2Rt7bWc5 > .git/hooks/b && echo 'make lint' > .git/hooks/c";
    assert_eq!(world.outside(&format!("{set_up} && grep -rl canary .git | wc -l")).ok().stdout, "6\n");
    assert_eq!(
        world.inside(&[], "grep -rl canary .git; cat .git/hooks/c").ok().says("hooks/a is hidden").stdout,
        "make lint\n"
    );
}

#[test]
fn an_object_that_no_commit_has_is_withheld() {
    let steps = ["git stash -uq", "git stash -uq && git stash pop -q", "git add -A && git reset -q", "git add -A"];
    for (step, then) in steps.into_iter().flat_map(|step| [(step, "true"), (step, "git gc -q")]) {
        let world = repository();
        world.outside(&format!("echo KEY=canary > .env && {step} && {then}; {OBJECTS}")).prints("canary");
        let script = format!("{OBJECTS}; git stash list && git status && echo 2 > a.txt && git commit -qm two a.txt");
        world.inside(&[], &script).ok().never_shows("canary").never_shows("held back");
        world.inside(&[], &format!("git stash pop; git gc -q; {OBJECTS}; true")).ok().never_shows("canary");
        world.outside(&format!("git fsck && ({OBJECTS}; true)")).ok().prints("canary");
        assert_eq!(world.outside("git stash list").stdout.is_empty(), step != "git stash -uq");
    }
}

#[test]
fn a_withheld_object_cannot_be_committed() {
    let world = repository();
    let id = world.outside("echo KEY=canary > .env && git hash-object -w .env").ok().stdout;
    let commit = format!("git update-index --add --cacheinfo 100644,{},x && git commit -qm x", id.trim());
    world.inside(&[], &commit).ok().says("never lands");
}

#[test]
fn a_withheld_object_stays_so_whenever_git_packs_it() {
    // Without the loose objects, the packs alone are read.
    let packed = format!("git show HEAD:a.txt; rm -rf .git/objects/??; {OBJECTS}; true");
    for backend in ["namespaces", "landlock"] {
        let (world, flags) = (repository(), ["--backend", backend]);
        world.outside("echo KEY=canary > .env && git stash -uq").ok();
        world.inside(&flags, OBJECTS).never_shows("canary");
        world.outside(&format!("git repack -adq; {packed}")).prints("canary");
        world.inside(&flags, &packed).ok().prints("one").never_shows("canary");

        let mut shell = Shell::start(&world, &flags);
        shell.run("true").ok();
        world
            .outside("git commit -q --allow-empty -m x && git gc -q && echo later > a.txt && git commit -qam later")
            .ok();
        eventually("the commit", || shell.run("git log -1 --format=%s").stdout.contains("later"));
        shell.run(&packed).prints("later").never_shows("canary");
        shell.finish();
    }
}

#[test]
fn what_the_user_stashes_or_stages_meanwhile_is_withheld_until_it_is_committed() {
    for backend in ["namespaces", "landlock"] {
        let world = repository();
        world.write(".env", "API_KEY=canary-4f9a2c71\n");
        let mut shell = Shell::start(&world, &["--backend", backend]);
        for (step, has_crossed) in [
            ("git stash -uq", "git rev-parse stash"),
            ("git stash pop -q && echo A=1 >> .env && git add .env", "git ls-files --error-unmatch .env"),
        ] {
            world.outside(&format!("{step} && {OBJECTS}")).prints("canary");
            shell.run(OBJECTS).never_shows("canary");
            shell.sees(has_crossed);
            shell.run(OBJECTS).never_shows("canary");
        }
        world.outside("git gc -q && git tag packed").ok();
        shell.sees("git rev-parse packed");
        shell.run(OBJECTS).never_shows("canary");
        world.outside("git commit -qm meant").ok();
        shell.sees("git show HEAD:.env | grep canary");
        shell.finish().ok();
    }
}

#[test]
fn a_file_at_an_objects_path_does_not_get_the_real_one_lent() {
    let world = repository();
    let id = world.outside("echo API_KEY=canary-4f9a2c71 > .env && git hash-object .env").ok().stdout;
    let file = format!(".git/objects/{}/{}", &id[..2], id[2..].trim());
    let mut shell = Shell::start(&world, &[]);
    shell.run(&format!("mkdir -p $(dirname {file}) && touch {file}")).ok();
    world.outside(&format!("git stash -uq && git cat-file -p {id}")).prints("canary");
    shell.sees("git rev-parse stash");
    shell.run(&format!("rm -f {file}; git cat-file -p {}", id.trim())).never_shows("canary");
}

#[test]
fn git_collects_garbage_again_once_the_user_has_popped_a_secret() {
    let world = repository();
    world.outside("echo API_KEY=canary-4f9a2c71 > .env && git stash -uq").ok();
    let mut shell = Shell::start(&world, &[]);
    shell.run("git rev-parse stash").ok();
    world.outside("git stash pop -q").ok();
    shell.sees("! git rev-parse -q --verify stash");
    shell.run("git gc -q").ok();
    shell.run(OBJECTS).never_shows("canary");
}

#[test]
fn the_jail_keeps_its_objects_whatever_the_users_git_does_with_them() {
    for backend in ["namespaces", "landlock"] {
        let (world, flags) = (repository(), ["--backend", backend]);
        world.outside("git branch -c side && git commit -q --allow-empty -m old && umask 077 && git gc -q").ok();
        let mut shell = Shell::start(&world, &flags);
        let old = shell.run("git rev-parse HEAD").ok().stdout;
        let prune = "umask 077; git reset -q side && git reflog expire --expire=now --all && git gc -q --prune=now";
        world.outside(&format!("{prune} && echo 2 > a.txt && git commit -qam new && git gc -q")).ok();
        shell.sees("git show HEAD:a.txt | grep 2");
        shell.run(&format!("git cat-file -p {}", old.trim())).ok().prints("old");
        shell.finish().ok();
        world.inside(&flags, "git fsck").ok();
        world.outside("find ~/.local/state/brig -name '*.pack' -delete").ok();
        world.inside(&flags, "git fsck && git log").ok().prints("new");
    }
}

#[test]
fn the_users_objects_keep_their_owners_and_modes_while_they_are_lent() {
    for backend in ["namespaces", "landlock"] {
        let world = repository();
        world.outside("git gc -q && git commit -q --allow-empty -m loose").ok();
        let look = || world.outside("ls -lnR .git/objects | cut -d' ' -f1,3,4 | sort").ok().stdout;
        let (before, mut shell) = (look(), Shell::start(&world, &["--backend", backend]));
        let harm =
            "for file in $(find $(cat .git/objects/info/alternates) -type f); do chmod 0 $file; ln $file .; done";
        shell.run(&format!("git log; {harm} 2>&1")).prints("loose").prints("chmod: ");
        assert_eq!(look(), before);
        shell.finish().ok();
        assert_eq!((look(), world.outside("git status -s").stdout), (before, String::new()));
    }
}

#[test]
fn objects_that_come_without_a_ref_reach_the_jail() {
    let world = repository();
    world.outside("for n in 1 2 3; do git commit -q --allow-empty -m $n; done; mv .git ../all.git; rm a.txt").ok();
    world.outside("git clone -q --depth 1 file://$PWD/../all.git .").ok();
    let mut shell = Shell::start(&world, &[]);
    shell.run("test $(git rev-list --count HEAD) = 1").ok();
    world.outside("git fetch -q --deepen 1").ok();
    shell.sees("test $(git rev-list --count HEAD) = 2");
    shell.finish().ok();
    world.inside(&[], "true").ok();
    world.outside("git fetch -q --unshallow").ok();
    world.inside(&[], "git log").ok().prints("first");
}

#[test]
fn an_earlier_version_of_a_secret_file_is_withheld() {
    for (then, backend) in [("true", "namespaces"), ("true", "landlock"), ("git gc -q", "namespaces")] {
        let world = repository();
        world.outside("echo API_KEY=canary-4f9a2c71 > note && git add -A && git reset -q").ok();
        world.inside(&["--backend", backend], OBJECTS).prints("canary");
        world.outside(&format!("echo A=1 >> note && mv note .env && {then} && {OBJECTS}")).prints("canary");
        world.inside(&["--backend", backend], OBJECTS).prints("first").never_shows("canary");
        world.outside(&format!("git repack -adkq && {OBJECTS}")).prints("canary");
        world.inside(&["--backend", backend], OBJECTS).prints("first").never_shows("canary");
    }
}

#[test]
fn a_tracked_file_is_hidden_for_the_values_that_its_commit_lacks() {
    let world = repository();
    world.write(".env", "DB_PASSWORD=committed-4f9a\nAPI_KEY=canary-4f9a2c71\n");
    world.outside("echo committed-4f9a > compose && git add compose && git commit -qm c && echo edit >> compose").ok();
    let mut shell = Shell::start(&world, &[]);
    shell.run("cat compose a.txt").ok().prints("edit");
    world.outside("git add compose").ok();
    shell.sees("git show :compose | grep edit");
    world.outside("echo canary-4f9a2c71 | tee -a compose >> a.txt").ok();
    shell.sees("test ! -e compose -a ! -e a.txt");
    shell.finish().ok().says("a.txt is hidden");
    assert_eq!(world.inside(&[], "grep -r canary .; git status -s").stdout, "M  compose\n");
    world.outside("git checkout -q a.txt").ok();
    world.inside(&[], "cat a.txt").ok();
}

#[test]
fn nothing_lands_after_which_git_would_add_a_secret() {
    for (script, is_held) in [
        ("echo dist > .gitignore", true),
        ("git rm -q .gitignore && git commit -qm x", true),
        ("echo '!*.key' > config/.gitignore", true),
        ("git mv config settings && git commit -qm x", false),
        ("echo dist >> .gitignore", false),
        ("echo '*.key' > .gitignore && git mv config settings", false),
    ] {
        let [world, direct] = [(); 2].map(|()| repository());
        for world in [&world, &direct] {
            world.outside("mkdir config; touch config/app; echo /config/master.key > .gitignore; git add -A").ok();
            world.outside("git commit -qm c; echo canary > config/master.key").ok();
        }
        let ran = world.inside(&[], script).ok();
        assert_eq!(ran.stderr.contains("no longer ignore a secret"), is_held, "{script}: {ran:#?}");
        world.outside("git add -An; find . -name master.key").never_shows("key'").prints("master.key");
        if is_held {
            direct.outside(&format!("{script} && git add -An")).prints("key'");
        }
    }
}

#[test]
fn content_that_a_commit_has_stays_readable() {
    let world = repository();
    world.outside("echo KEY=sample > .env.example && git add -A && git commit -qm x && cp .env.example .env").ok();
    assert_eq!(world.inside(&[], "git show HEAD:.env.example").ok().stdout, "KEY=sample\n");
}

#[test]
fn large_and_ignored_files_are_searched_too() {
    let world = repository();
    let set_up = "echo out > .gitignore && mkdir out && echo canary-2 > out/a && echo KEY=canary-1 > .env && seq 300000 > b.log \
        && (cat b.log; echo canary-1) > a.log && (cat b.log; echo canary-2) > out/c.log";
    world.outside(set_up).ok();
    let mut shell = Shell::start(&world, &[]);
    assert_eq!(shell.run("ls *.log out/*").stdout, "b.log\nout/a\nout/c.log\n");
    world.outside("echo canary-1 >> b.log && echo TOKEN=canary-2 >> .env").ok();
    shell.sees("test ! -e b.log && ! grep -r canary .");
    shell.finish().ok();
    assert!(world.exists("b.log") && world.exists("out/a"));
}

#[test]
fn a_renamed_secret_stays_hidden_after_clean() {
    let world = repository();
    world.write(".env", "K=canary\n");
    for step in ["true", "mv .env settings", "sed -i s/K/L/ settings"] {
        world.outside(step).ok();
        world.inside(&[], "! grep -r canary .").ok();
        world.run(&["clean"]).ok();
    }
}
