//! Git data that no git would write. It neither fools brig nor brings it down, and the agent's files still land.

use super::repository;
use crate::harness::World;

/// Writes `.git/index` from `entries` and `extensions`, which the rest of the program sets.
const INDEX: &str = "
import hashlib, struct, subprocess
def git(*args, input=b''): return subprocess.run(['git', *args], input=input, capture_output=True, check=True).stdout.strip()
blob = git('hash-object', '-w', '--stdin', input=b'touch ran')
def entry(length, name, mode=0o100644, id=blob): return struct.pack('>24xI12x20sH', mode, bytes.fromhex(id.decode()), min(length, 0xfff)) + name + b'\\0'
def padded(entry): return entry + b'\\0' * (-len(entry) % 8)
def write(version, entries, name=b'', extension=b''):
    body = b'DIRC' + struct.pack('>II', version, len(entries)) + b''.join(entries) + (name and name + struct.pack('>I', len(extension)) + extension)
    open('.git/index', 'wb').write(body + hashlib.sha1(body).digest())
";

/// Runs `program` in a jail whose launcher, with all that it starts, has 2 GiB of memory.
#[track_caller]
fn forge(world: &World, program: &str) {
    world.write("forge.py", INDEX.to_owned() + program);
    let brig = crate::harness::brig_binary();
    world
        .outside(&format!("ulimit -d 2000000 && '{}' exec -- sh -c 'python3 forge.py && touch done'", brig.display()))
        .ok();
    assert!(world.exists("done"));
}

#[test]
fn a_nul_does_not_disguise_a_path_in_the_index() {
    let (world, program) = (repository(), "write(2, [padded(entry(8, b'.envrc\\0x'))])");
    forge(&world, program);
    assert_eq!(world.outside("git ls-files").ok().stdout, "a.txt\n");
    world.outside("python3 forge.py && git checkout-index -a && cat .envrc").ok().prints("touch ran");
}

#[test]
fn a_nul_does_not_disguise_a_setting() {
    for (setting, key, value) in [
        (r#"[core "fsmonitor\\\0"]\nbare = touch ran\n"#, "core.fsmonitor", "touch ran"),
        (r#"[core]\nworktree = "../../..\0/../work/new"\n"#, "core.worktree", "../../.."),
    ] {
        let world = World::new();
        let plant = format!("git init -q new && printf '{setting}' >> new/.git/config");
        let get = format!("git config --file new/.git/config {key}");
        world.inside(&[], &plant).ok();
        world.outside(&get).never_shows(value);
        world.outside(&format!("{plant} && {get}")).ok().prints(value);
    }
}

#[test]
fn an_index_cannot_use_up_the_stack_or_the_memory() {
    for program in [
        "write(2, [padded(entry(5, b'a.txt', id=git('rev-parse', ':a.txt')))], b'TREE', b'a\\0-1 1\\n' * 100_000)",
        "write(4, [entry(1 << 20, b'\\0' + b'a' * (1 << 20))] + [entry(1 << 20, b'\\0a')] * 20_000)",
    ] {
        let world = repository();
        forge(&world, program);
        assert_eq!(world.outside("git ls-files").ok().stdout, "a.txt\n");
    }
}
