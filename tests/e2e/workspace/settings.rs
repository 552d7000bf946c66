//! The user's git settings in the jail.

use super::repository;
use crate::harness::World;

const NO_SYSTEM: [&str; 2] = ["--env", "GIT_CONFIG_NOSYSTEM=1"];

fn configure(world: &World, settings: &str) {
    world.write("~/.gitconfig", world.read("~/.gitconfig") + settings);
}

#[test]
fn lfs_pointers_are_committed_with_the_filter_of_an_included_file() {
    let world = repository();
    configure(&world, "[include]\npath = lfs.inc\n");
    let set_up = "git config -f ~/lfs.inc filter.lfs.process 'git-lfs filter-process' && git lfs update \
                  && echo '*.bin filter=lfs' > .gitattributes && git add -A && git commit -qm lfs";
    world.outside(set_up).ok();
    world.inside(&NO_SYSTEM, "echo large > a.bin && git add -A && git commit -qm large").ok().never_shows("brig:");
    world.outside("git show HEAD:a.bin").ok().prints("oid sha256:");
}

#[test]
fn line_ends_ignores_and_attributes_hold_in_a_copy_and_in_a_shared_folder() {
    for flags in [&[][..], &["--allow-write", "."]] {
        let world = repository();
        configure(&world, "[core]\nautocrlf = true\nattributesFile = ~/attributes\n");
        world.write("~/attributes", "*.raw -text\n");
        world.write("~/.config/git/ignore", "*.log\n");
        world.inside(flags, r"printf 'a\r\n' | tee b.txt b.raw b.log && git add -A && git commit -qm more").ok();
        assert_eq!(world.outside("git show HEAD:b.txt HEAD:b.raw; git ls-files '*.log'").stdout, "a\na\r\n");
    }
}

#[test]
fn each_kind_of_include_is_followed() {
    let world = repository();
    let conditions = ["gitdir:~/work/", "onbranch:main", "hasconfig:remote.*.url:https://example.com/**", "onbranch:x"];
    for (index, condition) in conditions.iter().enumerate() {
        configure(&world, &format!("[includeIf \"{condition}\"]\npath = {index}.inc\n"));
        world.write(&format!("~/{index}.inc"), format!("[url \"/{index}\"]\ninsteadOf = {index}:\n"));
    }
    world.write("~/local.inc", "[url \"/local\"]\ninsteadOf = local:\n[http]\nextraHeader = canary\n");
    world.outside("git remote add origin https://example.com/a && git config include.path ~/local.inc").ok();
    let probe = "git config --get-regexp 'url.*insteadof'";
    let outside = world.outside(probe).ok().stdout;
    assert_eq!((outside.lines().count(), &world.inside(&[], probe).ok().stdout), (4, &outside));
    world.inside(&[], "git config --list").ok().never_shows("canary");
}

#[test]
fn addresses_are_rewritten_without_their_tokens_and_never_to_a_closed_port() {
    let world = repository();
    configure(
        &world,
        "[url \"https://me:canary@mirror.test/\"]\ninsteadOf = https://a.test/\n\
         [url \"https://mirror.test/canaryZk3vQ9xLm2Rt7bWc5/\"]\ninsteadOf = https://b.test/\n\
         [url \"git@c.test:\"]\ninsteadOf = https://c.test/\n",
    );
    let probe = "for host in a b c; do git ls-remote --get-url https://$host.test/r; done; git config --list >&2";
    world.outside(probe).ok().prints("canary");
    let ran = world.inside(&["--allow-domain", "mirror.test"], probe).ok().never_shows("canary");
    assert_eq!(
        ran.says("may hold a token").says("port 22").stdout,
        "https://mirror.test/r\nhttps://b.test/r\nhttps://c.test/r\n"
    );
    world.inside(&["--allow-domain", "c.test:22"], probe).ok().prints("git@c.test:r");
    world.inside(&[], probe).ok().never_shows("brig: ");
}

#[test]
fn a_filter_that_stays_outside_is_named_and_git_refuses_its_files() {
    let world = repository();
    configure(&world, "[filter \"mask\"]\nclean = sed s/raw/canary/\n");
    world.inside(&[], "git config --list").ok().never_shows("canary").never_shows("brig: ");
    world.write("deep/.gitattributes", "*.txt filter=mask\n");
    world.outside("git add -A && git commit -qm mask").ok();
    let script = "echo raw > deep/b.txt && git add deep && git commit -qm b";
    world
        .inside(&[], script)
        .exits(128)
        .says("refuses the files of the filter `mask`")
        .says("clean filter 'mask' failed");
    world.outside("git config filter.mask.clean 'sed s/raw/masked/'").ok();
    world.inside(&[], &format!("{script} && rm deep/b.txt && git checkout deep")).ok().never_shows("brig: ");
    world.outside("git show HEAD:deep/b.txt").ok().prints("masked");
}

#[test]
fn a_filter_whose_program_the_jail_lacks_is_not_passed_over() {
    let world = repository();
    let program = world.write_program("~/tools/mask", "#!/bin/sh\nsed s/raw/masked/");
    world.write(".gitattributes", "b filter=mask\n");
    world.outside(&format!("git config filter.mask.clean {program}")).ok();
    let script = "echo raw > b && git add b && git show :b";
    world.inside(&[], script).exits(128).says("clean filter 'mask' failed");
    world.outside(script).ok().prints("masked");
}

#[test]
fn the_key_of_git_crypt_is_hidden_until_it_is_handed_in() {
    let world = repository();
    let key = world.write(".git/git-crypt/keys/default", "\0GITCRYPTKEY\0canary");
    let probe = format!("cat {key}");
    world.guards(&[], &probe);
    world.inside(&[], "true").ok().says(&format!("--allow-read {key}"));
    world.inside(&["--allow-read", &key], &probe).ok().prints("canary").never_shows("brig: ");
}

#[test]
fn a_settings_login_outlives_the_agents_edit_and_its_undo() {
    let scripts = [
        "git remote rename origin upstream",
        "git remote set-url --add origin https://example.com/b",
        "git remote set-url origin https://example.com/b",
        "git remote remove origin",
        "git branch -d pr",
        "git branch -m pr other",
    ];
    for script in scripts {
        let [plain, world] = [repository(), repository()];
        let set_up = "git remote add origin https://me:one@example.com/a; git remote add open https://example.com/a; \
                      git branch pr; git config branch.pr.remote https://me:two@example.com/a";
        let settings = |world: &World| world.outside("git config --local --list | sort").ok().stdout;
        plain.outside(&format!("{set_up}; {script}")).ok();
        world.outside(set_up).ok();
        let before = settings(&world);
        world.inside(&[], &format!("git config --list; {script}")).ok().never_shows("me:");
        world.run(&["apply", "--protected"]);
        assert_eq!(settings(&world), settings(&plain), "{script}");
        world.run(&["undo"]).ok();
        assert_eq!(settings(&world), before, "{script}");
    }
}

#[test]
fn an_alias_that_holds_a_token_stays_outside() {
    let world = repository();
    let aliases = r#"[alias]
deploy = "!curl -H 'Authorization: Bearer x7Kq92LmZp04Wd' example.com"
lg = log --graph --pretty=format:'%Cred%h%Creset -%C(yellow)%d%Creset %s %Cgreen(%cr)' --abbrev-commit
"#;
    world.write(".git/config", world.read(".git/config") + aliases);
    world.outside("git config --list").ok().prints("x7Kq");
    world.inside(&[], "git config --list; git lg").ok().never_shows("x7Kq").prints("first");
}
