//! The jail describes itself truthfully: its cgroups, its name, and who owns the system's files.

use super::*;

const SIZES: &str = r#"class Sizes { public static void main(String[] words) {
    java.lang.management.ManagementFactory.getPlatformMBeanServer();
    var system = (com.sun.management.OperatingSystemMXBean) java.lang.management.ManagementFactory.getOperatingSystemMXBean();
    System.out.println(system.getTotalMemorySize() / 1048576 + " MiB, " + Runtime.getRuntime().availableProcessors() + " CPUs");
} }"#;

#[test]
fn the_jvm_sizes_itself_as_on_the_host_or_from_the_jails_limits() {
    let world = World::new();
    world.write("Sizes.java", SIZES);
    world.outside("javac Sizes.java").ok();
    assert_eq!(world.inside(&[], "java Sizes").ok().stdout, world.outside("java Sizes").ok().stdout);

    let profile = world.write("~/limited.yaml", "sandbox: {limits: {memory: 512MiB, cpus: 1}}");
    let limited = world.inside(&["--profile", &profile], "java Sizes");
    // An ordinary user has a cgroup only if the host delegates it.
    if limited.code == 125 && !is_root() {
        limited.says("cannot enforce `sandbox.limits`");
    } else {
        limited.ok().prints("512 MiB, 1 CPUs");
    }
}

#[test]
fn cgroup_files_are_read_only_and_show_no_other_group_or_process() {
    let world = World::new();
    let mounts = world.inside(&[], "grep ' - cgroup' /proc/self/mountinfo | cut -d ' ' -f 4,5,6").ok().stdout;
    assert!(!mounts.is_empty());
    for mount in mounts.lines() {
        let ["/", point, options] = mount.split(' ').collect::<Vec<_>>()[..] else { panic!("{mounts}") };
        assert!(options.starts_with("ro,"), "{mounts}");
        world.guards(&[], &format!("cat {point}/cgroup.procs"));
        assert_eq!(world.inside(&[], &format!("find {point} -mindepth 1 -type d -o -writable")).ok().stdout, "");
    }
}

/// The host's files are feigned on a tmpfs. The jail's own mount is real.
#[test]
fn a_containers_limits_are_shown_in_the_unified_layout() {
    let world = World::new();
    let setup = "mount -t tmpfs none /sys/fs/cgroup; cd /sys/fs/cgroup; mkdir stranger; echo 7 >cgroup.procs
        echo 150000 100000 >cpu.max; echo 1073741824 >memory.max; echo cpu memory >cgroup.controllers; cd -";
    let look = "cd /sys/fs/cgroup; grep -r . | sort; grep -c \"/ /sys/fs/cgroup .* - cgroup2\" /proc/self/mountinfo";
    let expected = "cgroup.controllers:cpu memory\ncpu.max:150000 100000\nmemory.max:1073741824\n1\n";
    host(&world, setup, &format!("$BRIG exec -- sh -c '{look}'")).ran().ok().prints(expected).never_shows("stranger");
    host(&world, setup, "$BRIG exec --allow-read /sys/fs/cgroup/stranger -- ls /sys/fs/cgroup")
        .ran()
        .ok()
        .prints("stranger");
}

#[test]
fn the_host_name_is_the_same_everywhere_and_resolves() {
    let world = World::new();
    let names =
        "uname -n; cat /etc/hostname; python3 -c 'import socket; print(socket.gethostbyname(socket.gethostname()))'";
    assert_eq!(world.inside(&[], names).ok().stdout, "brig\nbrig\n127.0.0.1\n");
}

#[test]
fn ssh_reads_the_config_of_roots_that_is_included() {
    let world = World::new();
    world.write("config", "Include /etc/ssh/ssh_config");
    world.inside(&[], "ssh -T -F config -G host.test").ok().prints("hostname host.test");
    world.inside(&[], "cat /etc/ssh/ssh_config").ok().prints(&world.read("/etc/ssh/ssh_config"));
    world.inside(&[], "echo >> /etc/ssh/ssh_config").is_refused("a change to the copy");
    world.inside(&["--deny-read", "/etc/ssh/ssh_config"], "cat /etc/ssh/ssh_config").is_refused("a denied copy");
}

/// Only root can make files of root's, so its pass runs brig as an ordinary user too. Another's pass
/// has files of the user's own there.
#[test]
fn ssh_follows_drop_ins_through_links_and_further_includes() {
    let world = World::new();
    let setup =
        "mount -t tmpfs -o mode=755 none /etc/ssh; mount -t tmpfs -o mode=755 none /opt; mkdir /etc/ssh/drop-ins
        echo 'include = \"drop-ins/*.conf\"' >/etc/ssh/ssh_config; ln -s /opt/first /etc/ssh/drop-ins/20-first.conf
        echo 'Include /opt/second' >/opt/first; echo 'Port 2222' >/opt/second; cp $BRIG /opt/brig";
    let ask = "/opt/brig exec -- ssh -T -G host.test";
    host(&world, setup, ask).ran().ok().prints("port 2222");
    if is_root() {
        let as_user = format!("chown -R 4242:4242 $ROOT; setpriv --reuid=4242 --regid=4242 --clear-groups {ask}");
        host(&world, setup, &as_user).ran().ok().prints("port 2222");
    }
}

#[test]
fn roots_jail_shows_the_systems_files_as_roots_and_cannot_read_the_private_ones() {
    let world = World::new();
    let owners = world.inside(&[], "stat -c %U /usr/bin/env /etc /etc/profile").ok().stdout;
    // A container's overlay has no idmapped mounts.
    let is_idmapped = is_root() && world.outside("stat -f -c %T /usr").ok().stdout != "overlayfs\n";
    assert_eq!(owners, if is_idmapped { "root\n" } else { "nobody\n" }.repeat(3));
    world.inside(&[], "cat /etc/shadow").is_refused("reading /etc/shadow");
    // The host's real root has no id in the jail.
    let on_host = world.inside(&[], "awk '{print $2}' /proc/self/uid_map").ok().stdout;
    assert!(on_host.lines().all(|id| id != "0"), "{on_host}");
}
