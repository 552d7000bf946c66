//! The jail's HOME, and what is kept in it for a project.

use std::os::unix::fs::symlink;

use crate::harness::{Background, Run, World, eventually};

#[test]
fn home_is_private_and_has_your_path_and_your_name() {
    let world = World::new();
    world.write("~/notes", "canary");
    let ran = world.jail(&[], "echo $HOME ~dev $(id -un); touch ~/new").env("USER", "dev").ran().ok();
    assert_eq!(ran.stdout, format!("{0} {0} dev\n", world.home.display()));
    assert!(!world.exists("~/new"));
    world.guards(&[], "cat ~/notes");
    world.inside(&["--allow-read", "~/notes"], "cat ~/notes").ok().prints("canary");
}

#[test]
fn a_home_behind_links_is_spelled_as_outside() {
    let world = World::new();
    let spelled = world.root.join("link");
    symlink("home", &spelled).unwrap();
    world.write("~/disk/cache/pip/file", "cached");
    symlink("disk/cache", world.path("~/.cache")).unwrap();
    let look = "echo $HOME; cat ~/.cache/pip/file; cd ~/.cache; touch new; pwd -P";
    let inside = world.jail(&[], look).env("HOME", &spelled).ran().ok().stdout;
    assert!(!world.exists("~/.cache/new"));
    assert_eq!(inside, world.command("sh").args(["-c", look]).env("HOME", &spelled).ran().ok().stdout);
}

#[test]
fn the_jails_home_stands_aside_for_a_grant_of_yours() {
    let world = World::new();
    let notes = world.write("~/notes", "granted");
    world.write("~/.cargo/registry/crate", " and lent");
    let script = format!("touch ~/new && cat {notes} ~/.cargo/registry/crate");
    world.inside(&["--allow-read", "~"], &script).ok().prints("granted and lent");
    assert!(!world.exists("~/new"));
}

#[test]
fn a_tool_can_still_write_in_a_folder_that_is_granted_for_reading() {
    let world = World::new();
    world.write("~/.cache/models/weights", "granted");
    world
        .inside(&["--allow-read", "~/.cache"], "mkdir ~/.cache/pip && cat ~/.cache/models/weights")
        .ok()
        .prints("granted");
    assert!(!world.exists("~/.cache/pip"));
}

#[test]
fn what_a_jail_adds_is_kept_for_its_project_alone() {
    let world = World::new();
    world.write("~/.cargo/registry/crate", "host");
    world.write("~/.cache/browser/cookies", "canary");
    world.inside(&[], "echo jail | tee ~/.cargo/registry/crate ~/.cargo/registry/new ~/.cache/new ~/new").ok();
    let look = "cat ~/.cargo/registry/crate ~/.cargo/registry/new ~/.cache/new ~/new ~/.cache/browser/cookies";
    assert_eq!(world.inside(&[], look).stdout, "jail\njail\njail\n");
    assert_eq!(world.outside(look).stdout, "hostcanary");

    world.write("~/other/file", "");
    assert_eq!(world.jail(&[], look).current_dir(world.path("~/other")).ran().stdout, "host");
    world.run(&["clean"]).ok().says("what jails downloaded and installed for");
    assert_eq!(world.inside(&[], look).stdout, "host");

    world.inside(&[], "echo jail > ~/.cache/new").ok();
    world.outside("cd ..; mv work old; mkdir work").ok();
    assert_eq!(world.inside(&[], look).stdout, "host");
}

#[test]
fn projects_share_a_cache_that_the_profile_names() {
    let world = World::new();
    let keeps = world.write("~/keeps.yaml", "sandbox: {cache: shop}");
    world.inside(&["--profile", &keeps], "echo kept > ~/.cache/file").ok();
    world.write("~/other/file", "");
    world
        .jail(&["--profile", &keeps], "cat ~/.cache/file")
        .current_dir(world.path("~/other"))
        .ran()
        .ok()
        .prints("kept");
    world.inside(&[], "! test -e ~/.cache/file").ok();
}

#[test]
fn a_cache_that_cannot_be_lent_can_still_be_read() {
    let world = World::new();
    world.write("~/.m2/repository/mounted/.keep", "");
    world.write("~/.m2/repository/lib.jar", "cached");
    world
        .with_mounts("mount -t tmpfs none ~/.m2/repository/mounted", &world.jail(&[], "cat ~/.m2/repository/lib.jar"))
        .ran()
        .ok()
        .prints("cached");
}

#[test]
fn a_cache_that_is_denied_is_not_lent() {
    let world = World::new();
    world.write("~/.m2/repository/com/shop/lib.jar", "canary");
    world.write("~/.m2/repository/org/open/lib.jar", "open");
    world.guards(&["--deny-read", "~/.m2"], "cat ~/.m2/repository/org/open/lib.jar");
    world.guards(&["--deny-read", "~/.m2/repository/com"], "cat ~/.m2/repository/com/shop/lib.jar");
    world.inside(&["--deny-read", "~/.m2/repository/com"], "cat ~/.m2/repository/org/open/lib.jar").ok();
    world.outside("cd ~/.m2/repository/com/shop; ln lib.jar linked.jar").ok();
    for more in [&[][..], &["--allow-read", "~/.claude"]] {
        world.write("~/.claude/.keep", "");
        let flags = [&["--deny-read", "~/.m2/**/l*.jar"], more].concat();
        world
            .inside(&flags, "ls ~/.m2/repository; cat ~/.m2/repository/com/shop/*")
            .prints("com")
            .never_shows("canary");
    }
}

#[test]
fn jails_side_by_side_each_have_the_caches_and_clean_spares_them() {
    let world = World::new();
    world.write("~/.cargo/registry/crate", "host");
    let script = "echo first > ~/.cargo/registry/new; touch up; until test -e done; do sleep .05; done; cat ~/.cargo/registry/new > seen";
    let mut first = Background(world.jail(&[], script).spawn().unwrap());
    eventually("the first jail is up", || world.exists("up"));
    world.inside(&[], "echo second > ~/.cargo/registry/new; cat ~/.cargo/registry/crate").ok().prints("host");
    world.run(&["clean"]).ok().never_shows("what jails downloaded");
    world.write("done", "");
    assert!(first.0.wait().unwrap().success());
    assert_eq!(world.read("seen"), "first\n");
}

#[test]
fn an_installed_program_is_on_path_and_never_replaces_one_of_yours_later() {
    let world = World::new();
    world.write_program("~/.local/bin/yours", "#!/bin/sh\necho yours");
    let path = format!("{}/.local/bin:/usr/bin:/bin", world.home.display());
    let install = "for name in new yours git; do rm -f ~/.local/bin/$name; printf '#!/bin/sh\\necho jails' > ~/.local/bin/$name; done";
    world
        .jail(&[], &format!("{install}; chmod +x ~/.local/bin/*; new; chmod 311 ~/.local/bin ~/.local"))
        .env("PATH", &path)
        .ran()
        .ok()
        .prints("jails");
    world.jail(&[], "new; yours; git --version").env("PATH", &path).ran().ok().prints("jails\nyours\ngit version");
    assert!(!world.exists("~/.local/bin/new"));
}

#[test]
fn a_program_that_is_installed_under_npms_prefix_is_kept() {
    let world = World::new();
    world.write("~/.npmrc", "prefix=~/global");
    world.write("~/global/lib/node_modules/yours/index.js", "");
    world.write_program("~/global/bin/yours", "");
    world.write("tool/package.json", r#"{"name": "tool", "version": "1.0.0", "bin": "cli"}"#);
    world.write("tool/cli", "#!/bin/sh\necho installed");
    let path = format!("{}/global/bin:/usr/local/bin:/usr/bin:/bin", world.home.display());
    world.jail(&[], "npm install --global --offline --install-links ./tool").env("PATH", &path).ran().ok();
    world.jail(&[], "tool").env("PATH", &path).ran().ok().prints("installed");
    assert!(!world.exists("~/global/bin/tool"));
}

#[test]
fn a_bin_folder_behind_a_linked_home_is_writable_and_its_libraries_are_there() {
    let world = World::new();
    let spelled = world.root.join("link");
    symlink("home", &spelled).unwrap();
    world.write_program("~/.local/bin/tool", "#!/bin/sh\ncat ~/.local/lib/libtool.so");
    world.write("~/.local/lib/libtool.so", "library");
    let path = format!("{}/.local/bin:/usr/bin:/bin", spelled.display());
    world
        .jail(&[], "touch ~/.local/bin/new && tool")
        .env("HOME", &spelled)
        .env("PATH", path)
        .ran()
        .ok()
        .prints("library");
}

#[test]
fn a_tool_that_the_host_has_installed_wins_in_the_next_session() {
    let world = World::new();
    world.write("~/.local/share/uv/tools/yours/version", "host");
    world.inside(&[], "cd ~/.local/share/uv/tools; rm -r yours; mkdir new; echo ' and jail' > new/version").ok();
    world.inside(&[], "cd ~/.local/share/uv/tools; cat yours/version new/version").ok().prints("host and jail");
}

#[test]
fn links_and_settings_that_an_earlier_jail_left_lead_nowhere() {
    let world = World::new();
    let victim = world.write("~/victim/git", "untouched");
    let folder = world.path("~/victim").display().to_string();
    world.write("~/.cargo/.keep", "");
    let plant = format!(
        "ln -s {victim} ~/.cargo/config.toml; echo '[build]' > ~/.cargo/config; ln -s {folder} ~/.cargo/bin
        ln -s {folder} ~/.cargo/registry; ln -s {folder} ~/.local/share; ln -s {folder} ~/.cache/pip"
    );
    world.inside(&[], &plant).ok();
    for file in ["~/.cargo/config.toml", "~/.cargo/registry/crate", "~/.cache/pip/file", "~/.local/share/uv/python/x"] {
        world.write(file, "jobs = 1\n");
    }
    let look = "cat ~/.cargo/config.toml ~/.cargo/registry/crate ~/.cache/pip/file ~/.local/share/uv/python/x; ! test -e ~/.cargo/config";
    assert_eq!(world.inside(&["--allow-write", &folder], look).ok().stdout, "jobs = 1\n".repeat(4));
    assert_eq!(world.outside("ls ~/victim; cat ~/victim/git").stdout, "git\nuntouched");
}

#[test]
fn a_grant_with_no_effect_says_so() {
    let world = World::new();
    world.inside(&["--allow-write", "/tmp"], "true").ok().says("has no effect, since the jail has a /tmp of its own");
}

#[test]
fn deny_write_holds_in_a_lent_cache() {
    let world = World::new();
    world.write("~/.m2/repository/org/file", "lent");
    let probe = "cat ~/.m2/repository/org/file; touch ~/.m2/repository/org/new";
    world.inside(&[], probe).ok();
    for denied in ["~/.m2", "~/.m2/repository", "~/.m2/repository/org"] {
        world.inside(&["--deny-write", denied], probe).exits(1).prints("lent").says("Read-only");
    }
    world.inside(&["--deny-write", "~/.m2/repository/absent"], probe).ok().says("name a folder that exists");
}

#[test]
fn a_variable_that_loads_code_is_named_when_it_is_left_out() {
    for name in ["NODE_OPTIONS", "LD_LIBRARY_PATH"] {
        let world = World::new();
        let run = |flags: &[&str]| world.jail(flags, &format!("echo [${name}]")).env(name, "/absent").ran().ok();
        assert_eq!(run(&["--env", name]).prints("[/absent]").stderr, "");
        run(&[]).prints("[]").says(&format!("--env {name}\n"));
        assert_eq!(run(&[]).stderr, "");
    }
}

#[test]
fn an_index_that_the_host_has_changed_since_wins_over_an_earlier_jails() {
    let world = World::new();
    let (log, index) = ("~/.cache/pnpm/lockfile-verified.jsonl", "~/.local/share/pnpm/store/v11/index.db");
    [log, index].iter().for_each(|file| drop(world.write(file, "first\n")));
    let look = format!("cat {log} {index}*");
    world.inside(&[], &format!("echo jail | tee -a {log} {index}-wal; touch {index}")).ok();
    assert_eq!(world.inside(&[], &look).ok().stdout, "first\njail\nfirst\njail\n");
    world.outside(&format!("echo host | tee -a {log} {index}")).ok();
    assert_eq!(world.inside(&[], &look).ok().stdout, "first\nhost\nfirst\nhost\n");
}
