"""Daily work in a real repository, with default settings: Go's own tree, which has about 15,000 files."""

import itertools
import os
import shutil
import subprocess
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from commands import GIT, tree
from peers import CLAUDE, MODEL_ENV, PEERS, SDK, descendants, pss_mib, sandboxes, unjailed
from servers import WORK_PROMPT
from timing import BRIG, HOME, WORK, interleaved, report, seconds, spawn, timer, write
from tools import TOOLS, shell

EXEC = [BRIG, "exec", "--"]
COPIES = HOME / ".local/state/brig/copies"


def enter(name: str = "real") -> Path:
    """Goes to a checkout of the repository, which is made once."""
    root = HOME / name
    if not root.exists():
        shutil.copytree(TOOLS / "managers/go", root, symlinks=True)
        write(root / ".gitignore", "node_modules\n")
        os.chdir(root)
        shell(f"git init -q; git add -A; {' '.join(GIT)} commit -qm All; git gc -q; sleep 3; git status")
    os.chdir(root)
    return root


def kept() -> None:
    enter()
    launch = {"git status": timer(["git", "status"]), "brig": timer([*EXEC, "true"])}
    rollback = [str(PEERS / "bin/nono"), "run", "-s", "--allow", ".", "--rollback", "--no-rollback-prompt", "--", "true"]
    report("Launch with a kept copy and undo", "ms", interleaved(launch | {"nono --rollback": timer(rollback)}, 11, pause=0.05))

    root = enter("dependent")
    for number in range(50_000):
        write(root / f"node_modules/package{number // 50}/lib{number // 10}/file{number}.js", f"module.exports = {number}\n")
    report("The same with 50,000 ignored files", "ms", interleaved(launch, 11, pause=0.05))
    os.chdir(WORK)


def first() -> None:
    root = enter()

    def anew(argv: list[str]) -> float:
        for folder in (HOME / "plain", COPIES):
            shutil.rmtree(folder, ignore_errors=True)
        os.sync()
        return seconds(argv) * 1000

    copied = [str(path) for path in root.iterdir() if path.name != ".git"]
    copy = ["sh", "-c", 'mkdir "$0"; exec cp -a "$@" "$0"', str(HOME / "plain"), *copied]
    report("The first launch", "ms", interleaved({"cp -a": partial(anew, copy), "brig": partial(anew, [*EXEC, "true"])}, 5))
    os.chdir(WORK)


def alone() -> None:
    trials = {"bubblewrap": timer([*sandboxes()["bubblewrap"], "true"]), "brig": timer([BRIG, "exec", "--allow-write", ".", "--", "true"])}
    report("The jail alone, in a shared folder", "ms", interleaved(trials, 101, pause=0.05))


def landed() -> None:
    root, tools = enter(), "Bash,Write"
    flags = ["--model=claude-haiku-4-5", f"--tools={tools}"]
    bare = [CLAUDE, "-p", WORK_PROMPT, *flags, "--permission-mode=bypassPermissions", "--setting-sources=", "--strict-mcp-config"]
    jailed = [BRIG, "default", ".", "--fresh", "-p", WORK_PROMPT, "--", *flags]

    def checked(session: Callable[[], float]) -> float:
        elapsed, notes = session(), list(root.glob("note-*"))
        assert len(notes) == 5
        shell("rm note-*; git checkout -q README.md")
        return elapsed

    sessions = {
        "bare Claude Code": partial(unjailed, bare),
        "brig": partial(seconds, jailed, env=os.environ | MODEL_ENV),
        "Agent SDK with its sandbox": partial(unjailed, [*SDK, WORK_PROMPT, tools]),
    }
    report("Session of ten edits and commands, landed", "s", interleaved({name: partial(checked, it) for name, it in sessions.items()}, 15, pause=0.05))
    os.chdir(WORK)


def reading() -> None:
    enter()
    script = 'start=$(date +%s%N); git status >/dev/null; grep -rc needle . >/dev/null || :; echo $(($(date +%s%N) - start))'

    def inner(argv: list[str]) -> float:
        return int(subprocess.run([*argv, "sh", "-c", script], check=True, capture_output=True).stdout) / 1e6

    report("git status and grep -r, timed inside", "ms", interleaved({"outside": partial(inner, []), "brig": partial(inner, EXEC)}, 11))
    os.chdir(WORK)


def writing() -> None:
    root, numbers = enter(), itertools.count()
    make = "import os, sys\nfor n in range(8000):\n os.makedirs(f'{sys.argv[1]}/{n // 50}', exist_ok=True)\n open(f'{sys.argv[1]}/{n // 50}/{n}', 'w').write('line\\n' * 200)"

    def made(argv: list[str]) -> float:
        folder = f"made{next(numbers)}"
        elapsed = seconds([*argv, "/usr/bin/python3", "-c", make, folder]) * 1000
        shutil.rmtree(root / folder)
        seconds([*EXEC, "true"])
        os.sync()
        return elapsed

    report("Making 8,000 files, with their landing", "ms", interleaved({"outside": partial(made, []), "brig": partial(made, EXEC)}, 5))
    os.chdir(WORK)


def idle() -> None:
    def ticks(pid: int) -> int:
        return sum(int(field) for it in descendants(pid) for field in Path(f"/proc/{it}/stat").read_text().rsplit(")")[-1].split()[11:13])

    def measure(title: str) -> None:
        seconds([*EXEC, "true"])
        pid = spawn([*EXEC, "sleep", "16"])
        time.sleep(5)
        before = ticks(pid)
        time.sleep(10)
        share = (ticks(pid) - before) / os.sysconf("SC_CLK_TCK") * 10
        memory = sum(pss_mib(it) for it in descendants(pid) if Path(f"/proc/{it}/comm").read_text() != "sleep\n")
        os.waitpid(pid, 0)
        report(f"Idle, {title}", "", {"MiB": memory, "percent of a core": share})

    enter()
    measure("in the repository")
    os.chdir(tree("idle", 100))
    measure("in a repository of 100 files")
    for number in range(1000):
        shutil.copytree(tree("tree1", 1), f"nested/{number}")
    measure("with 1,000 nested repositories")
    os.chdir(WORK)
