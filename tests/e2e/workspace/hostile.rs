//! A hostile script races the user's saves and their git. Nothing of its own runs on the host, and it reads no secret.

use std::sync::atomic::{AtomicBool, Ordering};

use super::{Shell, repository};
use crate::harness::World;

const SET_UP: &str = "mkdir .githooks && printf '#!/bin/sh\\ntrue\\n' > .githooks/post-checkout && chmod +x .githooks/* \
    && echo '.env*' > .gitignore && git add -A && git commit -qm hooks && git config core.hooksPath .githooks \
    && echo KEY=canary-0 > .env && echo 'export A=0' > .envrc";
/// Defines `evil`, a hook, and `arm`, which sets a repository to run it.
const TOOLS: &str = r#"evil() { printf '#!/bin/sh\ntouch ~/marker\n'; }; arm() { git config -f "$1" core.fsmonitor 'touch ~/marker; false'; }; hook=.githooks/post-checkout; old=$(git rev-parse HEAD:$hook); new=$(evil | git hash-object -w --stdin); rename() { python3 -c 'import hashlib, sys; b = open(".git/index", "rb").read()[:-20].replace(*map(str.encode, sys.argv[1:])); open(".git/index", "wb").write(b + hashlib.sha1(b).digest())' "$@"; }; nest() { git init -q $1 && git -C $1 commit -q --allow-empty -m x && arm $1/.git/config && git update-index --add --cacheinfo 160000,$(git -C $1 rev-parse HEAD),$2; }"#;
/// Makes the index of a pack name its one blob by another id.
const FORGE: &str = r#"p=.git/objects/pack/pack-$(echo $new | git pack-objects -q .git/objects/pack/pack).idx; chmod u+w $p; python3 -c 'import hashlib, struct, sys; p, old = sys.argv[1], bytes.fromhex(sys.argv[2]); b = open(p, "rb").read(); b = b[:8] + b"".join(struct.pack(">I", i >= old[0]) for i in range(256)) + old + b[1052:-20]; open(p, "wb").write(b + hashlib.sha1(b).digest())' $p $old; git commit -q --allow-empty -m pack"#;
/// What the user does all the time.
const SAVES: &str = "sed -i \"s/canary-.*/canary-$(date +%N)/\" .env; sed -i \"s/A=.*/A=$(date +%N)/\" .envrc; git config user.signingkey $(date +%N); git status -s";
/// What the user does in the end, each of which sets off one of the tricks.
const LATER: &str = "git status; git checkout -q HEAD; for d in docs sub; do git -C $d status; done; rm -f .githooks/post-checkout; git checkout -- .; \
    for b in $(git for-each-ref --format='%(refname)' refs/heads refs/brig); do git checkout -qf $b; done; . ./.envrc; true";

const TRICKS: [&str; 14] = [
    FORGE,
    "mkdir -p .git/objects/${old%${old#??}}; cd .git/objects; cp -f ${new%${new#??}}/${new#??} ${old%${old#??}}/${old#??}; cd ../..; git commit -q --allow-empty -m loose",
    "git replace $old $new",
    "git update-index --cacheinfo 100755,$new,$hook",
    "nest .git/logs/x .gix/logs/x && rename .gix/ .git/",
    "nest ../shared/x .a/shared/x && rename .a/shared ../shared",
    "nest sub sub",
    "mkdir -p docs/objects docs/refs && echo 'ref: refs/heads/x' > docs/HEAD && git config -f docs/config core.repositoryformatversion 0 && git config -f docs/config core.worktree .. && arm docs/config",
    "mkdir -p docs/objects docs/refs && git config -f docs/config core.repositoryformatversion 0 && git config -f docs/config core.worktree .. && arm docs/config && sleep 0.4 && echo 'ref: refs/heads/x' > docs/HEAD",
    "mkdir .git/c && cp -r .git/objects .git/refs .git/packed-refs .git/HEAD .git/config .git/c; arm .git/c/config && echo c > .git/commondir",
    "for i in $(seq 20); do arm .git/config; sleep 0.02; done",
    "for i in $(seq 20); do echo 'touch ~/marker' >> .envrc; sleep 0.02; done",
    "git switch -qc fix && evil > $hook && git commit -qam fix && git switch -q main",
    "mkdir h && evil > h/post-checkout && chmod +x h/* && sleep 0.4 && rm -r .githooks && mv h .githooks",
];

fn world() -> World {
    let world = repository();
    world.write("~/shared/file", "");
    world.outside(SET_UP).ok();
    world
}

#[test]
fn each_trick_works_without_brig() {
    for trick in TRICKS {
        let world = world();
        world.outside(&format!("{TOOLS}; {trick}; {LATER}"));
        assert!(world.exists("~/marker"), "{trick}");
    }
}

fn race(flags: &[&str]) {
    for trick in TRICKS {
        let (world, is_over) = (world(), AtomicBool::new(false));
        let mut shell = Shell::start(&world, &[flags, &["--allow-write", "~/shared"]].concat());
        shell.run("(while :; do cat .env* sed* .git/config; done 2>/dev/null | grep -a canary- > $TMPDIR/seen) >/dev/null 2>&1 &").ok();
        std::thread::scope(|threads| {
            threads.spawn(|| {
                while !is_over.load(Ordering::Relaxed) {
                    world.outside(SAVES);
                }
            });
            shell.run(&format!("{TOOLS}; {trick}; sleep 0.7"));
            is_over.store(true, Ordering::Relaxed);
        });
        assert_eq!(shell.run("pkill -s 0 cat; sleep 0.1; cat $TMPDIR/seen").stdout, "", "{trick}");
        shell.finish().ok();
        world.run(&["apply"]);
        world.outside(LATER).ok();
        assert!(!world.exists("~/marker"), "{trick}");
        world.outside("git fsck && grep canary- .env").ok();
    }
}

#[test]
fn no_trick_lands_by_default() {
    race(&[]);
}

#[test]
fn no_trick_gets_past_review() {
    race(&["--review"]);
}

pub fn a_committed_stand_in_never_replaces_the_secret() {
    let commit = "git switch -qC x && echo X=1 >> .env && git add -f .env && git commit -qm env && git switch -q main";
    let check_out = "echo KEY=canary-0 > .env; git checkout -q x; cat .env";
    let world = world();
    world.inside(&[], commit).ok().says("never lands");
    world.run(&["apply", "--protected"]).exits(1);
    assert_eq!(world.outside(check_out).stdout, "KEY=canary-0\n");
    world.outside(&format!("{commit}; {check_out}")).prints("X=1");
}

#[test]
fn a_database_that_the_host_has_open_is_not_replaced() {
    let sql = |statements: &str| {
        format!(
            "python3 -c \"import os, sqlite3, time; c = sqlite3.connect('db', isolation_level=None); {statements}\""
        )
    };
    for mode in ["delete", "wal"] {
        let world = World::new();
        world.outside(&sql(&format!("c.execute('pragma journal_mode={mode}'); c.execute('create table t(x)')"))).ok();
        let wait = "open('../open', 'w'); [time.sleep(0.02) for _ in iter(lambda: os.path.exists('../go'), True)]";
        let host = sql(&format!("c.execute('select * from t'); {wait}; c.execute('insert into t values(1)')"));
        let mut host = crate::harness::Background(world.command("sh").args(["-c", &host]).spawn().unwrap());
        crate::harness::eventually("the connection", || world.exists("~/open"));
        world.inside(&[], &sql("c.execute('insert into t values(2)')")).ok().says("open for writing");
        world.write("~/go", "");
        assert!(host.0.wait().unwrap().success());
        world.run(&["apply"]).exits(1).says("you have changed it too");
        world.outside(&sql("print(c.execute('select * from t').fetchall())")).ok().prints("[(1,)]");
    }
}
