//! `sudo brig`. Root feigns what sudo does. An ordinary user runs the same commands with the same
//! variables, which must then change nothing.

use super::*;

const CALLER: u32 = 4343;

/// Runs `script` where the caller owns the world and has Claude Code in `~/.local/bin`. Its `sudo`
/// resets the environment as the real one does.
fn as_caller(world: &World, script: &str) -> Ran {
    let setup = format!(
        r#"mkdir -p ~/.local/bin; touch $ROOT/brig ~/.local/bin/claude
        echo "root:x:0:0::$ROOT/root:/bin/sh\ncaller:x:{CALLER}:{CALLER}::$HOME:/bin/sh" >$ROOT/passwd
        [ $(id -u) != 0 ] || chown -R {CALLER}:{CALLER} $ROOT
        mount --bind $ROOT/passwd /etc/passwd; mount --bind $BRIG $ROOT/brig; mount --bind $BRIG_CLAUDE ~/.local/bin/claude"#
    );
    let own =
        if is_root() { "HOME=$ROOT/root PATH=/usr/bin:/bin" } else { "HOME=$HOME PATH=$HOME/.local/bin:/usr/bin:/bin" };
    let sudo = format!(
        r#"sudo() {{ env -i {own} TMPDIR=$TMPDIR SUDO_UID={CALLER} SUDO_GID={CALLER} SUDO_COMMAND="$*" "$@"; }}"#
    );
    host(world, &setup, &format!("{sudo}; BRIG=$ROOT/brig; {script}")).ran()
}

#[test]
fn sudo_runs_a_session_and_its_oracle_with_the_callers_agent_records_and_ownership() {
    let world = World::new();
    world.write("~/session.yaml", std::fs::read(repo("examples/interactive.yaml")).unwrap());
    world.write("~/script.yaml", std::fs::read(repo("examples/scripts/interactive.yaml")).unwrap());
    let script = "sudo $BRIG session ~/session.yaml --script ~/script.yaml; sudo $BRIG exec -- touch made";
    as_caller(&world, script).ok().prints("oracle");
    assert!(world.exists("made") && world.exists("~/.local/state/brig/sessions") && !world.root.join("root").exists());
    assert_eq!(world.outside("find ../.. ! -uid $(stat -c %u .)").ok().stdout, "");
}

#[test]
fn sudo_lends_none_of_roots_access() {
    let world = World::new();
    // The launcher stays alive while `cat` waits for its input.
    let script = "mkfifo $ROOT/in $ROOT/out
        sudo sh -c 'echo $$ >$0/pid; exec $1 exec -- sh -c \"grep CapPrm /proc/self/status; cat\"' $ROOT $BRIG <$ROOT/in >$ROOT/out &
        exec 3>$ROOT/in 4<$ROOT/out; head -1 <&4; grep -E '^Cap(Eff|Amb)' /proc/$(cat $ROOT/pid)/status; exec 3>&-; wait
        sudo $BRIG exec --allow-read /etc/shadow -- cat /etc/shadow";
    let none = "0000000000000000";
    let ran = as_caller(&world, script).exits(1).says("Permission denied");
    assert_eq!(ran.stdout, format!("CapPrm:\t{none}\nCapEff:\t{none}\nCapAmb:\t{none}\n"));
}

#[test]
fn a_root_shell_stays_root() {
    let world = World::new();
    as_caller(&world, "echo \"$BRIG exec -- true\" | sudo sh").ok();
    assert_eq!(world.root.join("root/.local/state/brig").exists(), is_root());
    assert_eq!(world.exists("~/.local/state/brig"), !is_root());
}

#[test]
fn brig_refuses_to_run_for_another_than_its_caller() {
    let world = World::new();
    for bit in ["u+s", "g+s"] {
        // An ordinary user can only make a file that is setuid to themselves, which lends nothing.
        let caller = if is_root() {
            format!("--reuid={CALLER} --regid={CALLER} --clear-groups")
        } else {
            "--inh-caps=-all".into()
        };
        let setup = format!(
            "chmod 755 $ROOT; mount -t tmpfs none $ROOT/tmp; cp $BRIG $ROOT/tmp/brig; chmod {bit} $ROOT/tmp/brig"
        );
        let ran = host(&world, &setup, &format!("setpriv {caller} $ROOT/tmp/brig list")).ran();
        if is_root() {
            ran.exits(125).says("does not run setuid or setgid")
        } else {
            ran.ok()
        };
    }
}
