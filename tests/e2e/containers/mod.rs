//! brig in a default container, with the real Claude Code and no option.

use crate::harness::container::{Container, User};
use crate::harness::mock::bash;
use crate::harness::{Ran, World, is_root};

const TAKE_DESCRIPTOR: &str = "python3 -c 'import ctypes, os, sys
libc = ctypes.CDLL(None, use_errno=True)
if libc.syscall(438, os.pidfd_open(os.getpid()), 1, 0) < 0: sys.exit(os.strerror(ctypes.get_errno()))'";

/// A container's root needs a second id for its jail, and a container that an ordinary user starts here has only one.
fn users() -> Vec<User> {
    is_root().then_some(User::Root).into_iter().chain([User::Ordinary]).collect()
}

impl Ran {
    #[track_caller]
    fn names_its_backend_once(self) -> Ran {
        let lines = self.stderr.lines().filter(|line| line.starts_with("brig: ") && line.contains("landlock"));
        assert_eq!(lines.count(), 1, "{}", self.stderr);
        self
    }
}

#[test]
fn the_container_has_dockers_limits() {
    for user in users() {
        let container = Container::new(user);
        for probe in ["unshare -U true", TAKE_DESCRIPTOR, "unshare -Urm mount -t tmpfs tmpfs /tmp"] {
            container.run(probe).says("Operation not permitted").is_refused(probe);
            World::new().outside(probe).ok();
        }
        let look = "id -u; stat -fc %T . ~ /tmp; ls /sys/class/net; stat -c %F /proc/timer_list
            grep -o ' /proc/sys ro' /proc/self/mountinfo; grep -E '^(CapEff|CapBnd|NoNewPrivs|Seccomp):' /proc/self/status";
        let held = if user == User::Root { "a80425fb" } else { "00000000" };
        let expected = format!(
            "{}\noverlayfs\noverlayfs\noverlayfs\nlo\ncharacter special file\n /proc/sys ro\n\
             CapEff:\t00000000{held}\nCapBnd:\t00000000a80425fb\nNoNewPrivs:\t0\nSeccomp:\t2\n",
            user as u32
        );
        assert_eq!(container.run(look).ok().stdout, expected);
    }
}

#[test]
fn the_demo_plays() {
    for user in users() {
        let container = Container::new(user);
        container.build("cp -r \"$REPO/examples\" .");
        let ran = container.run("BRIG=brig examples/demo.sh").ok().names_its_backend_once();
        let transcript = ran.never_shows("a made-up secret").says("upload.example.com").transcript();
        assert!(transcript.texts("text").iter().any(|text| text.contains("Permission denied")), "{}", transcript.0);
        let errors = transcript.entries("result").into_iter().map(|result| result["is_error"] == true);
        assert_eq!(Vec::from_iter(errors), [true, false, false, true], "{}", transcript.0);
        assert_eq!(transcript.texts("decision"), ["continue", "end"]);
        container
            .run(&format!("cd {}; sh check.sh; cat NOTES.md", transcript.project().display()))
            .ok()
            .prints("Fixed");
    }
}

#[test]
fn a_batch_is_graded_by_its_checks() {
    for user in users() {
        let container = Container::new(user);
        container.build("cp -r \"$REPO/examples\" .");
        let batch = |scripts: &str, out: &str| {
            container.run(&format!("brig batch examples/evals --script {scripts} --out {out}"))
        };
        batch("examples/scripts", "good").ok().prints("2 runs: 2 passed").names_its_backend_once();
        batch("examples/scripts/bad", "bad").exits(3).prints("2 runs: 2 failed").prints("hidden tests pass");
    }
}

#[test]
fn a_review_is_shown_and_applied() {
    let work = "cat .env ~/notes ../notes | cut -c1-10 > seen; id -u > id; echo new > a; mv old moved; git add a && git commit -qm second";
    let script = serde_json::json!({"agent": [bash(work), {"text": "Done."}]});
    for user in users() {
        let container = Container::new(user);
        container.build(&format!(
            "git config --global user.name Test; git config --global user.email test@example.com
             echo canary > ~/notes; echo KEY=canary > .env; echo old > a; mkdir old; echo kept > old/file
             git init -q; git add a; git commit -qm first; echo '{script}' > ~/script.yaml"
        ));
        let ran = container.run("brig default . --review -p go --script ~/script.yaml");
        ran.ok().says("held for review").names_its_backend_once();
        assert_eq!(container.run("ls; cat a; git log --format=%s").ok().stdout, "a\nold\nold\nfirst\n");
        container.run("brig diff").ok().prints("+new").prints("+KEY=").never_shows("canary");
        container.run("brig apply").ok();
        let after = container.run("cat a moved/file; git log --format=%s; test ! -e old; stat -c %u seen").ok();
        assert_eq!(after.stdout, format!("new\nkept\nsecond\nfirst\n{}\n", user as u32));
        assert_ne!(container.run("cat id").ok().stdout, "0\n");
    }
}

#[test]
fn the_doctor_and_the_plan_name_the_backend_and_namespaces_are_refused_if_forced() {
    for user in users() {
        let container = Container::new(user);
        container.run("brig doctor").ok().prints("landlock");
        container.run("brig exec --print --json -- true").ok().prints(r#""backend": "landlock""#);
        container.run("brig exec true; cat ~/.local/state/brig/sessions/*/record.jsonl").ok().prints("landlock");
        container.run("brig exec --backend namespaces -- echo ran").exits(125).never_shows("ran\n");
    }
}

#[test]
fn the_jail_cannot_read_what_is_the_containers() {
    for user in users() {
        let container = Container::new(user);
        container.build("echo canary > ~/notes");
        let notes = format!("{}/notes", container.home());
        for probe in
            [format!("cat {notes}"), format!("chmod 666 {notes}"), "cat /proc/1/environ".into(), "kill -0 1".into()]
        {
            let probe = format!("sh -c '{probe}'");
            container.run(&format!("brig exec -- {probe}; true")).is_refused(&probe);
            container.run(&format!("{probe}; true")).ok();
        }
    }
}
