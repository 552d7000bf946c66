//! A script on PATH that runs a program in another folder.

use crate::harness::{Ran, Run, World};

fn run(world: &World, args: &[&str]) -> Ran {
    let path = format!("{}/bin:{}/scripts:/usr/bin:/bin", world.home.display(), world.work.display());
    world.brig(&[&["exec"], args].concat()).env("PATH", path).ran()
}

#[test]
fn the_program_that_it_hands_over_to_runs_and_nothing_beside_it_is_shown() {
    let world = World::new();
    world.write_program("~/app/real", "#!/bin/sh\necho ran \"$@\"; cat ~/app/notes");
    world.write("~/app/notes", "canary");
    world.write_program("~/step/next", "#!/bin/sh\nexec ~/app/real \"$@\"");
    for line in ["exec $HOME/app/real", "top=$(cd \"$(dirname \"$0\")/..\" && pwd)\n\"$top/app/real\"", "~/step/next"] {
        let tool = world.write_program("~/bin/tool", &format!("#!/usr/bin/env bash\n{line} \"$@\"\n"));
        run(&world, &["--", "tool", "well"]).prints("ran well").never_shows("canary").never_shows("brig:");
        world.outside(&tool).ok().prints("canary");
    }
    run(&world, &["--deny-read", "~/app", "--", "tool"]).exits(127).never_shows("ran").never_shows("--allow-read");
}

#[test]
fn a_virtual_environment_or_a_package_comes_whole() {
    let world = World::new();
    world.outside("/usr/bin/python3 -m venv --without-pip ~/env && cd ~/env/lib/*/site-packages && echo 'print(6 * 7)' > m.py").ok();
    world.write_program("~/bin/one", "#!/bin/sh\nexec ~/env/bin/python -m m");
    world.write("~/tools/node_modules/cli/cli.sh", "cat ~/tools/node_modules/needed/text");
    world.write("~/tools/node_modules/needed/text", "package");
    world.write_program("~/bin/two", "#!/bin/sh\nexec sh ~/tools/node_modules/cli/cli.sh \"$@\"");
    run(&world, &["--", "sh", "-c", "one && two"]).ok().prints("42\npackage");
}

#[test]
fn any_other_file_that_it_names_stays_outside_and_its_folder_is_named() {
    let world = World::new();
    world.write_program("~/private/key", "#!/bin/sh\necho canary");
    let folder = world.path("~/private").display().to_string();
    for (wrapper, line) in [
        ("~/bin/sourcing", ". ~/private/key"),
        ("~/bin/helped", "~/private/key"),
        ("~/bin/reading", "exec cat ~/private/key"),
        ("scripts/planted", "exec ~/private/key"),
    ] {
        world.write_program(wrapper, &format!("#!/bin/sh\n{line}\n"));
        let name = wrapper.rsplit('/').next().unwrap();
        run(&world, &["--", name]).never_shows("canary").says(&format!("--allow-read {folder}\n"));
        run(&world, &["--allow-read", &folder, "--", name]).ok().prints("canary");
    }
    std::os::unix::fs::symlink(world.path("scripts/planted"), world.path("~/bin/linked")).unwrap();
    run(&world, &["--", "sh", "-c", "true && linked"]).exits(127).says(&format!("--allow-read {folder}\n"));
}
