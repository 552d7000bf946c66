//! A container as `docker run` makes one with no option, under the real crun.
//!
//! Its root filesystem is an overlay, which holds the workspace and brig's records. The host's system folders are
//! mounted on it. Under root the container is Docker's usual one, and under an ordinary user it is a rootless one.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Ran, Run, World, brig_binary, claude_binary, is_root, repo};

/// What Docker leaves to a container's root, each without `CAP_`.
const CAPABILITIES: &str = "AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP \
    SETGID SETPCAP SETUID SYS_CHROOT";
const MASKED: &str = "/proc/acpi /proc/asound /proc/interrupts /proc/kcore /proc/keys /proc/latency_stats \
    /proc/sched_debug /proc/scsi /proc/timer_list /proc/timer_stats /sys/devices/virtual/powercap /sys/firmware";
const READ_ONLY: &str = "/proc/bus /proc/fs /proc/irq /proc/sys /proc/sysrq-trigger";
const SYSTEM: [&str; 6] = ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64"];
/// Docker's name for this machine's architecture.
const ARCHITECTURE: &str = if cfg!(target_arch = "x86_64") { "amd64" } else { "arm64" };

/// No cgroup is made, and crun 1.8 will not start where it sees both versions of them.
const START: &str = "mount -t overlay -o lowerdir=image,upperdir=upper,workdir=scratch$OPTIONS overlay rootfs
mount -t tmpfs tmpfs /sys/fs/cgroup
exec crun --root \"$PWD/state\" --cgroup-manager disabled run brig-test";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum User {
    Root = 0,
    /// As `docker run --user 1000`, which the image has no account for.
    Ordinary = 1000,
}

pub struct Container {
    world: World,
    user: User,
}

impl Container {
    /// Its image has brig and Claude Code on PATH, and an empty folder `~/work`, in which commands start.
    pub fn new(user: User) -> Container {
        let container = Container { world: World::new(), user };
        let home = container.home();
        let folders = format!("mkdir -p upper scratch rootfs image/tmp image/var/tmp image/opt/bin image{home}/work");
        container
            .world
            .outside(&format!("{folders} && chmod 1777 image/tmp image/var/tmp && chmod 700 image{home}"))
            .ok();
        for (folder, target) in SYSTEM.iter().filter_map(|folder| Some((folder, fs::read_link(folder).ok()?))) {
            std::os::unix::fs::symlink(target, container.world.path(&format!("image{folder}"))).unwrap();
        }
        container
    }

    pub fn home(&self) -> &'static str {
        if self.user == User::Root { "/root" } else { "/home/user" }
    }

    /// Runs a script on the host, in the image's `~/work`, as a Dockerfile would fill it.
    pub fn build(&self, script: &str) {
        let home = self.world.path(&format!("image{}", self.home()));
        let mut command = self.world.command("sh");
        command
            .args(["-ec", script])
            .current_dir(home.join("work"))
            .env("HOME", &home)
            .env("REPO", repo(""))
            .ran()
            .ok();
    }

    /// Starts the container with this shell script as its first process. What it writes is there at the next start.
    pub fn run(&self, script: &str) -> Ran {
        let (world, id) = (&self.world, self.user as u32);
        world.write("config.json", self.config(script).to_string());
        let mut command = world.command("unshare");
        if is_root() {
            world.outside(&format!("chown -R --from=0 {id}:{id} image{}", self.home())).ok();
        } else {
            command.arg("--map-root-user").env("OPTIONS", ",userxattr");
        }
        command.args(["--mount", "sh", "-ec", START]).ran()
    }

    fn config(&self, script: &str) -> Value {
        let (id, home) = (self.user as u32, self.home());
        let bounding = capabilities();
        let held = if self.user == User::Root { &bounding[..] } else { &[] };
        let namespaces = ["mount", "network", "uts", "pid", "ipc"].map(|kind| json!({"type": kind}));
        let mut config = json!({
            "ociVersion": "1.0.2",
            "root": {"path": "rootfs"},
            "hostname": "container",
            "process": {
                "args": ["sh", "-ec", script],
                "cwd": format!("{home}/work"),
                "env": [format!("HOME={home}"), "PATH=/opt/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"],
                "user": {"uid": id, "gid": id},
                "capabilities": {"bounding": bounding, "effective": held, "permitted": held},
            },
            "mounts": mounts(),
            "linux": {
                "namespaces": namespaces,
                "maskedPaths": Vec::from_iter(MASKED.split(' ')),
                "readonlyPaths": Vec::from_iter(READ_ONLY.split(' ')),
                "seccomp": filter(),
            },
        });
        // The tests' ordinary user has one id, which `unshare` has made root's. crun gives it another number.
        if !is_root() && self.user == User::Ordinary {
            let (linux, map) = (&mut config["linux"], json!([{"containerID": id, "hostID": 0, "size": 1}]));
            linux["namespaces"].as_array_mut().unwrap().push(json!({"type": "user"}));
            (linux["uidMappings"], linux["gidMappings"]) = (map.clone(), map);
        }
        config
    }
}

fn capabilities() -> Vec<String> {
    CAPABILITIES.split(' ').map(|name| format!("CAP_{name}")).collect()
}

fn mounts() -> Vec<Value> {
    let own = [
        ("/proc", "proc", "nosuid noexec nodev"),
        ("/dev", "tmpfs", "nosuid mode=755 size=65536k"),
        ("/dev/pts", "devpts", "nosuid noexec newinstance ptmxmode=0666 mode=0620"),
        ("/dev/shm", "tmpfs", "nosuid noexec nodev mode=1777 size=65536k"),
        ("/dev/mqueue", "mqueue", "nosuid noexec nodev"),
        ("/sys", "sysfs", "nosuid noexec nodev ro"),
    ];
    let own = own.map(|(path, kind, options)| {
        json!({"destination": path, "type": kind, "source": kind, "options": Vec::from_iter(options.split(' '))})
    });
    let is_folder = |path: &&str| Path::new(path).symlink_metadata().is_ok_and(|meta| meta.is_dir());
    let system = SYSTEM.into_iter().filter(is_folder).map(|folder| (folder, PathBuf::from(folder)));
    let programs = [("/opt/bin/brig", brig_binary()), ("/opt/bin/claude", claude_binary().canonicalize().unwrap())];
    let lent = system.chain(programs).map(
        |(path, source)| json!({"destination": path, "type": "bind", "source": source, "options": ["rbind", "ro"]}),
    );
    own.into_iter().chain(lent).collect()
}

/// Docker's default filter, which tests/install-tools.sh takes from Docker's package, as Docker hands it to a runtime.
fn filter() -> Value {
    let profile: Value = serde_json::from_slice(&fs::read(repo("target/docker/default.json")).unwrap()).unwrap();
    let rules = profile["syscalls"].as_array().unwrap().iter().filter(|rule| applies(rule));
    let rules = rules.map(|rule| only(rule, &["names", "action", "args", "errnoRet"]));
    let mut filter = only(&profile, &["defaultAction", "defaultErrnoRet"]);
    filter["syscalls"] = rules.collect();
    filter
}

/// Docker goes by the bounding set. Each `minKernel` of its is older than any kernel that brig runs on.
fn applies(rule: &Value) -> bool {
    let list = |side: &str, key: &str| rule[side][key].as_array().cloned().unwrap_or_default();
    let is_held = |name: &Value| capabilities().iter().any(|held| name == held);
    let (wanted, architecture) = (list("includes", "arches"), json!(ARCHITECTURE));
    (wanted.is_empty() || wanted.contains(&architecture))
        && !list("excludes", "arches").contains(&architecture)
        && list("includes", "caps").iter().all(is_held)
        && !list("excludes", "caps").iter().any(is_held)
}

fn only(object: &Value, keys: &[&str]) -> Value {
    keys.iter().filter(|key| !object[key].is_null()).map(|key| (*key, object[key].clone())).collect()
}
