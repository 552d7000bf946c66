"""The backend that needs no namespaces, beside bubblewrap and bare Claude Code."""

import os
import tempfile
from functools import partial

from peers import MODEL_ENV, SESSION, bare_claude, sandboxes
from timing import BRIG, HOME, WORK, interleaved, report, seconds, write

BACKENDS = ("landlock", "namespaces")


def in_fresh_folder(argv: list[str]) -> float:
    os.chdir(tempfile.mkdtemp(dir=WORK))
    try:
        return seconds([*argv, "true"]) * 1000
    finally:
        os.rmdir(os.getcwd())
        os.chdir(WORK)


def landlock() -> None:
    launches = {"bubblewrap": sandboxes()["bubblewrap"]}
    for backend in BACKENDS:
        launch = [BRIG, "exec", "--backend", backend, "--allow-domain", "allowed.test"]
        launches |= {f"{backend}, with no copy": [*launch, "--allow-write", ".", "--"], f"{backend}, with its first copy": [*launch, "--"]}
    trials = {name: partial(in_fresh_folder, argv) for name, argv in launches.items()}
    report("Launch of `true` in a fresh folder (goal: 2x)", "ms", interleaved(trials, 101, pause=0.05))

    session = [BRIG, "session", write(HOME / "session.yaml", SESSION), "--backend"]
    trials = {"bare Claude Code": bare_claude()}
    trials |= {backend: partial(seconds, [*session, backend], env=os.environ | MODEL_ENV) for backend in BACKENDS}
    report("Session of ten shell calls, by backend (goal: 1.1x)", "s", interleaved(trials, 41, pause=0.05))
