"""Real builds and installs, warm, in a new jail each time; and the start of a branch."""

import itertools
import os
import shutil
import subprocess
from pathlib import Path

from commands import GIT, tree
from timing import BRIG, HOME, REPO, WORK, interleaved, report, seconds, timer, write

TOOLS = (REPO / "target/tools").resolve()
REAL_HOME = Path(os.environ["BRIG_TEST_TOOLS_HOME"])


def shell(script: str) -> None:
    subprocess.run(["sh", "-ec", script], check=True, stdout=subprocess.DEVNULL)


def compare(title: str, script: str, rounds: int = 7) -> None:
    work = ["sh", "-ec", script]
    report(title, "ms", interleaved({"outside": timer(work), "in the jail": timer([BRIG, "exec", "--", *work])}, rounds, pause=0.2))


def project(name: str, files: dict[str, str]) -> None:
    for path, text in files.items():
        write(HOME / name / path, text)
    os.chdir(HOME / name)
    shell(f"git init -q; git add -A; {' '.join(GIT)} commit -qm All")


def builds() -> None:
    before = dict(os.environ)
    os.environ.update(PATH=f"{before['PATH']}:{TOOLS}/managers/bin:{TOOLS}/python/bin:{REAL_HOME}/.cargo/bin", RUSTUP_HOME=f"{REAL_HOME}/.rustup")

    project("go", {"go.mod": "module app\ngo 1.22\n", "main.go": 'package main\nimport "net/http"\nfunc main() { http.Get("") }\n'})
    compare("go vet of a program that uses net/http", "go vet")
    compare("go build of the same, after an edit", "date +//%N >> main.go; go build -o /dev/null")

    functions = "".join(f"pub fn f{n}(v: &[u32]) -> u32 {{ v.iter().map(|x| x * {n}).sum() }}\n" for n in range(2000))
    project("rust", {"Cargo.toml": '[package]\nname = "app"\nversion = "1.0.0"\nedition = "2021"\n', "src/lib.rs": functions, ".gitignore": "target\n"})
    compare("cargo build with nothing to do", "cargo build")
    compare("cargo build after an edit", "date +//%N >> src/lib.rs; cargo build")

    project("node", {"package.json": "{}", ".gitignore": "node_modules\n", ".npmrc": "offline=true\naudit=false\nupdate-notifier=false\n"})
    shell(f"npm pack --silent --ignore-scripts {TOOLS}/node/node_modules/playwright-core; npm install ./*.tgz")
    compare("npm ci of one large package", "npm ci")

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
