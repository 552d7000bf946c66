"""brig's other commands, on small inputs and on ten times the usual."""

import json
import os
import pty
import shutil
import subprocess
import time
from functools import partial
from pathlib import Path

from timing import BRIG, HOME, WORK, interleaved, report, seconds, spawn, timer, write

GIT = ["git", "-c", "user.name=bench", "-c", "user.email=bench@example.com", "-c", "gc.auto=0"]


def tree(name: str, files: int) -> Path:
    """A repository with 50 files to a folder, made once."""
    root = HOME / name
    if not root.exists():
        for number in range(files):
            write(root / f"part{number // 2500}/folder{number // 50}/file{number}.txt", f"line {number}\n")
        for args in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "All"]):
            subprocess.run([*GIT, *args], cwd=root, check=True)
        time.sleep(3)
        subprocess.run([*GIT, "status"], cwd=root, check=True, stdout=subprocess.DEVNULL)
    return root


def quick() -> None:
    event = write(HOME / "event.json", json.dumps({"session_id": "s", "cwd": str(WORK), "hook_event_name": "PreToolUse", "tool_name": "Bash"}))
    hosts = write(HOME / "hosts.yaml", json.dumps({"sandbox": {"network": {"allowed_domains": [f"host{n}.test" for n in range(1000)]}}}))
    trials = {
        "true": timer(["true"]),
        "a hook with nothing to do": timer([BRIG, "claude", "hook", "pre-tool-use"], event),
        "list": timer([BRIG, "list"]),
        "exec --print": timer([BRIG, "exec", "--print", "--", "true"]),
        "crankfix --print": timer([BRIG, "crankfix", "--print"]),
        "session --dry-run": timer([BRIG, "session", "--dry-run", write(HOME / "dry.yaml", "prompt: go")]),
        "exec --print, 1,000 hosts": timer([BRIG, "exec", "--profile", hosts, "--print", "--", "true"]),
    }
    report("Commands that start no jail", "ms", interleaved(trials, 301))
    launch = [BRIG, "exec", "--", "true"]
    trials = {"no hosts": timer(launch), "one host": timer([*launch[:2], "--allow-domain=a.test", *launch[2:]]), "1,000 hosts": timer([*launch[:2], "--profile", hosts, *launch[2:]])}
    report("Launch, by allowed hosts", "ms", interleaved(trials, 41, pause=0.05))
    with subprocess.Popen([BRIG, "exec", "--", "sh", "-c", "echo; cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as jail:
        jail.stdout.readline()
        ports = iter(range(20000, 21000))
        report("Widening a running jail", "ms", interleaved({"allow a new port": lambda: seconds([BRIG, "allow", f"--host-port={next(ports)}"]) * 1000}, 41))


def workspace() -> None:
    for files in (100, 15_000, 100_000):
        os.chdir(tree(f"tree{files}", files))
        status = write(HOME / "status.json", json.dumps({"cwd": os.getcwd(), "model": {"id": "claude-haiku-4-5"}}))
        trials = {"git status": timer(["git", "status", "--porcelain", "-b"]), "status line": timer([BRIG, "claude", "status-line"], status)}
        report(f"Status, {files:,} files", "ms", interleaved(trials, 301 if files < 1000 else 21))
        trials = {"git status": timer(["git", "status"]), "exec": timer([BRIG, "exec", "--", "true"]), "exec --review": timer([BRIG, "exec", "--review", "--", "true"])}
        report(f"Launch, {files:,} files", "ms", interleaved(trials, 11, pause=0.05))

        def review(command: str) -> float:
            seconds([BRIG, "exec", "--review", "--", "sh", "-c", "for f in part0/folder0/file?.txt; do echo more >>$f; done"])
            elapsed = seconds([BRIG, command]) * 1000
            subprocess.run([BRIG, "discard"], capture_output=True)
            return elapsed

        report(f"Ten changes held, {files:,} files", "ms", interleaved({command: partial(review, command) for command in ("diff", "apply")}, 5))
    os.chdir(WORK)


def nested() -> None:
    for count in (100, 1000):
        os.chdir(tree(f"nested{count}", 100))
        for number in range(count):
            shutil.copytree(tree("tree1", 1), f"nested/{number}")
        launch = [BRIG, "exec", "--", "true"]
        report(f"Launch, {count:,} nested repositories", "ms", {"first": seconds(launch) * 1000} | interleaved({"later": timer(launch)}, 5))
    os.chdir(WORK)


def file_work() -> None:
    def compare(title: str, folder: Path, script: str) -> None:
        os.chdir(folder)
        work = ["sh", "-ec", script]
        report(title, "ms", interleaved({"outside": timer(work), "in the jail": timer([BRIG, "exec", "--", *work])}, 15, pause=0.05))
        os.chdir(WORK)

    shutil.copytree("/usr/include", HOME / "sources/include", symlinks=True)
    git = " ".join(GIT)
    compare("File-heavy work on C headers", HOME / "sources",
            f"cp -r include new; cd new; git init -q; git add -A; {git} commit -qm All; cd ..; git clone -q new clone;"
            "grep -r needle clone || true; tar cf - clone | wc -c; rm -rf new clone")
    compare("File-heavy work on 100,000 files of one line", tree("tree100000", 100_000),
            "tar cf - part0 part1 part2 part3 | wc -c; grep -r needle --include='*.txt' . || true; cp -r part0 copy; rm -r copy")


def records() -> None:
    turns = 500
    script = {"agent": [{"text": "Next.", "tool": "Bash", "input": {"command": f"echo {n}"}} for n in range(turns)] + [{"text": "Done."}]}
    long = [BRIG, "session", "--prompt=go", "--max-turns=1000", "--tools=Bash", "--script", write(HOME / "long.json", json.dumps(script))]
    report(f"A session of {turns} turns", "s", {"session": seconds(long)})
    sessions = HOME / ".local/state/brig/sessions"
    latest = max(sessions.iterdir()).name.split("-")[1]
    report(f"Reading {turns} turns", "ms", interleaved({"log": timer([BRIG, "log", latest]), "report": timer([BRIG, "report", latest])}, 11))

    trials = {"exec": [BRIG, "exec", "--", "true"], "ps": [BRIG, "ps"], "log": [BRIG, "log"], "ps --all": [BRIG, "ps", "--all"]}
    for count in (0, 10_000):
        seconds(trials["exec"])
        sample = max(sessions.iterdir())
        for number in range(count):
            shutil.copytree(sample, sessions / f"{int(sample.name.split('-')[0]) - number - 1}-{number:08x}")
        figures = interleaved({name: timer(argv) for name, argv in trials.items()}, 15, pause=0.05)
        report(f"With {len(list(sessions.iterdir())):,} stored sessions", "ms", figures)


def terminal() -> None:
    size = 64 << 20
    text = write(WORK / "text", ("x" * 79 + "\n") * (size // 80))

    def rate(argv: list[str]) -> float:
        start = time.perf_counter()
        pid, master = pty.fork()
        if pid == 0:
            os.execvp(argv[0], argv)
        total = 0
        while total < size:
            total += len(os.read(master, 1 << 16))
        elapsed = time.perf_counter() - start
        os.close(master)
        os.waitpid(pid, 0)
        return (size >> 20) / elapsed

    report("Output to a terminal", "MiB/s", interleaved({"direct": partial(rate, ["cat", text]), "brig": partial(rate, [BRIG, "exec", "--", "cat", text])}, 5))
    os.remove(text)
