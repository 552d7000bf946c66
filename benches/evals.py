"""Evals: how soon a run starts on a large fixture, what it adds to the disk, and a batch with a check for each run."""

import json
import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

import peers
from commands import tree
from timing import BRIG, HOME, report, write

RUNS = 21
# An agent that notes when it started, changes one file, and is done.
AGENT = """#!/bin/sh
date +%s%N > started
echo '{"type":"result","subtype":"success"}'
"""


def kibibytes(folder: str) -> int:
    return int(subprocess.run(["du", "-sk", folder], capture_output=True, text=True).stdout.split()[0])


def fixture() -> None:
    agent = write(HOME / "agent", AGENT)
    os.chmod(agent, 0o755)
    env, script = os.environ | {"BRIG_CLAUDE": agent}, write(HOME / "silent.yaml", "agent: []")
    in_batch, alone, disk = {}, {}, {}
    for files in (100, 50_000):
        config = {"prompt": "go", "project": {"from": str(tree(f"tree{files}", files))}, "setup": {"run": "touch ready"}}
        scenario, name = write(HOME / f"fixture{files}.yaml", json.dumps(config)), f"{files:,} files"

        def agent_started_ms(transcript: str) -> float:
            return int((Path(json.loads(transcript.splitlines()[0])["project"]) / "started").read_text()) / 1e6

        def session() -> float:
            start = time.time() * 1000
            argv = [BRIG, "session", scenario, "--script", script, "--format=jsonl"]
            return agent_started_ms(subprocess.run(argv, env=env, capture_output=True, text=True, check=True).stdout) - start

        session()
        alone[name] = statistics.median(session() for _ in range(RUNS))

        out, projects = Path(tempfile.mkdtemp()), f"{os.environ['TMPDIR']}/brig-{os.getuid()}"
        before = kibibytes(projects)
        argv = [BRIG, "batch", scenario, "--script", script, f"--repeat={RUNS}", "--jobs=1", "--out", str(out)]
        subprocess.run(argv, env=env, capture_output=True, check=True)
        disk[name] = (kibibytes(projects) - before) / RUNS
        runs = json.loads((out / "summary.json").read_text())["runs"]
        in_batch[name] = statistics.median(
            agent_started_ms((out / "runs" / run["key"] / "transcript.jsonl").read_text()) - run["started_ms"] for run in runs)
    report("From the start of a batch's run to its agent's", "ms", in_batch)
    report("The same for a session alone", "ms", alone)
    report("Disk that a run adds for its project", "KiB", disk)


def checked_batch() -> None:
    peers.batch("sessions with a check each", peers.SESSION + "checks: [{run: 'true'}]\n")
