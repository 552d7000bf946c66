//! Attributes, denials below a grant, shared memory and terminals.

use super::*;

#[test]
fn nothing_about_a_file_outside_the_grants_can_be_changed() {
    let world = World::new();
    let (file, shown) = (world.write("~/file", "content"), world.write("~/shown/file", "content"));
    let through_descriptor = |call: &str| python_line(&format!("fd = os.open('{shown}', os.O_RDONLY)\n{call}"));
    let probes = [
        format!("chmod 600 {file}"),
        format!("ln -sf {file} $TMPDIR/link && chmod 644 $TMPDIR/link"),
        format!("touch -c -d 2001-01-01 {file}"),
        format!("chgrp $(id -g) {file}"),
        python_line(&format!("os.truncate('{shown}', 1)")),
        python_line(&format!("os.open('{shown}', os.O_RDONLY | os.O_TRUNC)")),
        through_descriptor("os.fchmod(fd, 0o644)"),
        through_descriptor("os.chmod(f'/proc/self/fd/{fd}', 0o644)"),
        through_descriptor("os.utime(fd)"),
        through_descriptor("os.setxattr(fd, 'user.note', b'x')"),
    ];
    guards(&world, &["--allow-read", "~/shown"], &probes.each_ref().map(String::as_str));
    let set_flags =
        through_descriptor("import fcntl; fcntl.ioctl(fd, 0x40086602, fcntl.ioctl(fd, 0x80086601, bytes(8)))");
    jail(&world, &["--allow-read", "~/shown"], &set_flags).ran().exits(1).says("Inappropriate ioctl");
    world.outside(&set_flags).ok();
}

#[test]
fn attributes_change_as_usual_inside_the_grants() {
    let work = "open('f', 'w').write('abc'); os.symlink('absent', 'l')
os.chmod('f', 0o750); os.truncate('f', 1); os.utime('f', ns=(1, 2_000_000_003)); os.chown('f', -1, os.getgid())
os.utime('l', (5, 6), follow_symlinks=False)
os.setxattr('f', 'user.a', b'b'); assert os.getxattr('f', 'user.a') == b'b'; os.removexattr('f', 'user.a')
refused(lambda: os.chmod('absent', 0), 'ENOENT'); refused(lambda: os.fchmod(999, 0), 'EBADF')
print(oct(os.stat('f').st_mode), os.stat('f').st_size, os.stat('f').st_mtime_ns, os.lstat('l').st_mtime)";
    for abi in abis() {
        let ran = jail(&World::new(), &[], &python_line(work)).env("BRIG_TEST_LANDLOCK_ABI", abi).ran();
        ran.ok().prints("0o100750 1 2000000003 6.0");
    }
}

#[test]
fn a_denial_in_a_writable_folder_holds_while_work_beside_it_goes_on() {
    let world = World::new();
    world.write("deep/key", "canary");
    world.write("kept/file", "kept");
    let flags = ["--allow-write", ".", "--deny-read", "deep/key", "--deny-write", "kept"];
    let work = "umask 027; mkdir new && echo a > new/f && echo b >> new/f && mv new/f deep/f && ln deep/f g && ln -s g l \
        && chmod u+x g && cat l kept/file && rm -r new l g && git init -q . && git add deep/f && echo worked";
    jail(&world, &flags, work).ran().ok().prints("a\nb\nkeptworked");
    let probes = [
        "cat deep/key",
        "ln -sf deep/key l && cat l",
        "ln deep/key second && rm second",
        "mv deep other && mv other deep",
        "mv kept other && mv other kept",
        "touch kept/new",
        "chmod 600 kept/file",
        "echo x > kept/file",
        "echo x > y && mv y deep/key",
    ];
    guards(&world, &flags, &probes);
}

#[test]
fn a_program_that_is_built_beside_a_read_only_file_runs() {
    let world = World::new();
    world.write("kept", "");
    world.write("a.c", "int main() { return 7; }");
    jail(&world, &["--deny-write", "kept"], "mkdir out && cc -o out/a a.c && out/a").ran().exits(7);
}

#[test]
fn multiprocessing_works_and_the_hosts_shared_memory_is_out_of_reach() {
    let world = World::new();
    world.write(
        "pool.py",
        "import multiprocessing as m
if __name__ == '__main__':
    for method in 'fork', 'spawn', 'forkserver':
        with m.get_context(method).Pool(2) as pool: print(pool.map(abs, [-1, -2]))
    with m.Manager() as manager: print(manager.list([3]))",
    );
    jail(&world, &[], "python3 pool.py").ran().ok().prints("[1, 2]\n[1, 2]\n[1, 2]\n[3]");
    let hosts = tempfile::NamedTempFile::new_in("/dev/shm").unwrap();
    let open = python_line(&format!("os.open({:?}, os.O_RDWR | os.O_NOFOLLOW)", hosts.path()));
    guards(&world, &[], &[&open, &format!("cat {:?}", hosts.path())]);
}

#[test]
fn the_jail_opens_its_own_terminals_and_none_of_the_hosts() {
    let world = World::new();
    let own = "master, slave = os.openpty(); os.write(os.open(os.ttyname(slave), os.O_RDWR), b'hi'); print(os.read(master, 2))";
    python(&world, &[], own).ok().prints("b'hi'");
    let hosts = nix::pty::openpty(None, None).unwrap();
    let path = nix::unistd::ttyname(&hosts.slave).unwrap();
    guards(&world, &[], &[&python_line(&format!("os.openpty(); os.open({path:?}, os.O_RDWR | os.O_NOCTTY)"))]);
}
