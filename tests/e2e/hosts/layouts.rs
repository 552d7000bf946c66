//! File trees other than Debian's.

use super::*;

/// Runs `script` in a root that has only the world, /dev, /proc, /usr and a small /etc, once `layout`,
/// which runs in that root's folder, has added to it. `lend` binds a host path there.
fn in_root(world: &World, layout: &str, script: &str) -> Ran {
    let setup = format!(
        r#"lend() {{ mkdir -p "./$2"; mount --rbind "$1" "./$2"; }}
        new=$(mktemp -d -p $ROOT/tmp); work=$PWD; mount -t tmpfs -o mode=755 none $new; cd $new
        for folder in /dev /proc /usr; do lend $folder $folder; done
        mkdir -p etc old ./$ROOT; mount --bind $ROOT ./$ROOT
        touch brig; mount --bind $BRIG brig; export BRIG=/brig
        {layout}
        pivot_root . old; cd $work"#
    );
    host(world, &setup, script).ran()
}

const MERGED: &str = "for name in bin sbin lib lib64; do ln -s usr/$name $name; done";
const UNMERGED: &str = "for name in bin sbin lib lib64; do [ ! -e /$name ] || lend /$name/ $name; done";

#[test]
fn a_merged_usr_keeps_its_links_and_an_unmerged_one_its_folders() {
    let world = World::new();
    let script = "$BRIG exec -- /bin/sh -c '/bin/true && stat -c %N /bin /lib'";
    assert_eq!(in_root(&world, MERGED, script).ok().stdout, "'/bin' -> 'usr/bin'\n'/lib' -> 'usr/lib'\n");
    assert_eq!(in_root(&world, UNMERGED, script).ok().stdout, "'/bin'\n'/lib'\n");
}

#[test]
fn a_resolv_conf_that_links_elsewhere_is_the_jails_own() {
    let world = World::new();
    for target in ["/mnt/wsl/resolv.conf", "../run/systemd/resolve/stub-resolv.conf"] {
        let layout = format!(
            "{MERGED}; mkdir -p mnt/wsl mnt/c/Windows run/WSL run/systemd/resolve; mount -t tmpfs none mnt/wsl
            echo nameserver 192.0.2.1 | tee mnt/wsl/resolv.conf >run/systemd/resolve/stub-resolv.conf
            ln -s {target} etc/resolv.conf"
        );
        let script = "PATH=$PATH:/mnt/c/Windows $BRIG exec --allow-domain example.com -- sh -ec \
            'cat /etc/resolv.conf; test ! -e /mnt; test ! -e /run/WSL; getent ahosts example.com'";
        in_root(&world, &layout, script).ok().prints("nameserver 127.0.0.1").prints("STREAM example.com");
    }
}

#[test]
fn a_nix_host_needs_only_its_store_on_path() {
    let world = World::new();
    let layout = "ln -s usr/lib lib; ln -s usr/lib64 lib64; store=/nix/store/abc-system
        mkdir -p bin run ./$store/bin ./$store/etc
        for name in sh cat ls setpriv; do cp $(command -v $name) ./$store/bin; done
        cp $(command -v pivot_root) .; mount -t tmpfs none usr/bin
        echo from-the-store >./$store/etc/zshrc; ln -sf $store/etc/zshrc ~/.zshrc
        echo 192.0.2.1 other >./$store/etc/hosts; ln -s $store/etc etc/static; ln -s /etc/static/hosts etc/hosts
        ln -s $store/bin/sh bin/sh; ln -s $store run/current-system; PATH=/run/current-system/bin:$PWD";
    let script = "$BRIG exec --allow-read ~/.zshrc -- sh -ec \"command -v cat; cat $HOME/.zshrc /etc/hosts; ls /bin\"";
    let ran = in_root(&world, layout, script).ok();
    assert_eq!(
        ran.stdout,
        "/run/current-system/bin/cat\nfrom-the-store\n127.0.0.1 localhost brig\n::1 localhost\nsh\n"
    );
}

#[test]
fn a_linked_home_works_and_is_still_absent() {
    let world = World::new();
    let link = world.root.join("linked");
    std::os::unix::fs::symlink("home", &link).unwrap();
    world.write("~/secret", "canary");
    world.write_program("~/.local/bin/tool", "#!/bin/sh\necho from the tool");
    let run = |folder: &str, args: &[&str]| {
        let path = format!("{}/.local/bin:/usr/bin:/bin", link.display());
        world.brig(args).env("HOME", &link).env("PATH", path).current_dir(link.join(folder)).ran()
    };
    run("work", &["exec", "--review", "--", "sh", "-c", "tool >made"]).ok();
    run("work", &["apply"]).ok();
    assert_eq!(world.read("made"), "from the tool\n");
    for secret in [link.join("secret"), world.path("~/secret")] {
        run("work", &["exec", "--", "cat", secret.to_str().unwrap()]).exits(1).never_shows("canary");
        world.command("cat").arg(secret).ran().prints("canary");
    }
    run("", &["exec", "--", "true"]).exits(125).says("holds your home folder");
}
