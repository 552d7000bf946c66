"""Real builds and installs, cold and warm, in a new jail each time; and the start of a branch."""

import itertools
import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

from commands import GIT, tree
from timing import BRIG, HOME, REPO, WORK, interleaved, report, seconds, write

TOOLS = (REPO / "target/tools").resolve()
PROJECTS = REPO / "target/bench-projects"
REAL_HOME = Path(os.environ["BRIG_TEST_TOOLS_HOME"])


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.DEVNULL)


def project(source: Path) -> None:
    """Makes two checkouts of a project, one for each side, so that neither has to take in what the other built."""
    for side in ("outside", "jail"):
        checkout = shutil.copytree(source, HOME / side / source.name, symlinks=True)
        shell(f"cd {checkout}; git init -q; git add -A; {' '.join(GIT)} commit -qm All")


def compare(title: str, name: str, script: str, clean: str = "", rounds: int = 7) -> None:
    """Times `script` in both checkouts. `clean` runs before it in the same way, off the clock."""
    def trial(side: str, prefix: list[str]) -> float:
        os.chdir(HOME / side / name)
        if clean:
            seconds([*prefix, "sh", "-ec", clean])
        return seconds([*prefix, "sh", "-ec", script]) * 1000

    trials = {"outside": partial(trial, "outside", []), "in the jail": partial(trial, "jail", [BRIG, "exec", "--"])}
    report(title, "ms", interleaved(trials, rounds, pause=0.2))


def builds() -> None:
    before = dict(os.environ)
    programs = f"{TOOLS}/managers/bin:{TOOLS}/node/node_modules/.bin:{REAL_HOME}/.cargo/bin"
    os.environ.update(PATH=f"{before['PATH']}:{programs}", RUSTUP_HOME=f"{REAL_HOME}/.rustup")

    write(HOME / "sources/go/go.mod", "module app\ngo 1.22\n")
    write(HOME / "sources/go/main.go", 'package main\nimport "net/http"\nfunc main() { http.Get("") }\n')
    project(HOME / "sources/go")
    compare("go vet of a program that uses net/http", "go", "go vet")
    compare("go build of the same, after an edit", "go", "date +//%N >> main.go; go build -o /dev/null")

    project(PROJECTS / "rust")
    compare("cargo build, cold", "rust", "cargo build", clean="rm -rf target", rounds=3)
    compare("cargo build after an edit", "rust", "date +//%N >> src/main.rs; cargo build")
    compare("cargo build with nothing to do", "rust", "cargo build")

    project(PROJECTS / "node")
    shutil.copytree(PROJECTS / "store", HOME / ".local/share/pnpm/store", symlinks=True)
    install = "pnpm install --offline --frozen-lockfile --trust-lockfile"
    compare("pnpm install, cold", "node", install, clean="rm -rf node_modules")
    compare("pnpm install with nothing to do", "node", install)

    project(PROJECTS / "python")
    test = "PYTHONPATH=.packages /usr/bin/python3 -m pytest -q --doctest-modules toolz"
    compare("pytest, cold", "python", test, clean="find . -name __pycache__ -prune -exec rm -r {} +", rounds=5)
    compare("pytest, warm", "python", test, rounds=5)

    os.environ.clear()
    os.environ.update(before)
    os.chdir(WORK)


def branch() -> None:
    os.chdir(tree("tree15000", 15_000))
    numbers = itertools.count()

    def worktree() -> float:
        elapsed = seconds(["git", "worktree", "add", "-b", f"git-{next(numbers)}", str(HOME / "worktree")])
        shell(f"git worktree remove {HOME}/worktree")
        return elapsed * 1000

    def jail(is_first: bool) -> float:
        if is_first:
            shutil.rmtree(HOME / ".local/state/brig/copies", ignore_errors=True)
        return seconds([BRIG, "exec", "--branch", f"brig-{next(numbers)}", "--", "true"]) * 1000

    trials = {"git worktree add": worktree, "--branch, with a kept copy": lambda: jail(False), "--branch, with none": lambda: jail(True)}
    report("A new branch, 15,000 files", "ms", interleaved(trials, 5))
    os.chdir(WORK)
