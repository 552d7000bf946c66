"""Takes the named measures, or all. Tables go to stderr, and the figures to stdout as JSON."""

import json
import os
import subprocess
import sys

import agents
import commands
import evals
import guards
import landlock
import peers
import repository
import tools
from timing import HOME, REPO, WORK, results

MEASURES = [peers.launch, peers.crowd, peers.memory, peers.tunnel, peers.broker, peers.gate, peers.session, agents.agents, peers.batch,
            repository.kept, repository.first, repository.alone, repository.landed, repository.reading, repository.writing, repository.idle,
            evals.fixture, evals.checked_batch,
            commands.quick, commands.terminal, commands.workspace, commands.nested, commands.file_work, commands.records,
            tools.builds, tools.branch, guards.guards, landlock.landlock]


def main(names: list[str]) -> None:
    known = {measure.__name__: measure for measure in MEASURES}
    if unknown := set(names) - set(known):
        raise SystemExit(f"unknown: {', '.join(unknown)}. The measures are {', '.join(known)}")
    WORK.mkdir(parents=True)
    os.chdir(WORK)
    os.environ.update(HOME=str(HOME), PATH="/usr/local/bin:/usr/bin:/bin")
    peers.prepare()
    with subprocess.Popen([sys.executable, "-B", REPO / "benches/servers.py"], stdout=subprocess.PIPE) as servers:
        try:
            assert servers.stdout and servers.stdout.readline()
            for name in names or known:
                known[name]()
        finally:
            servers.terminate()
    json.dump(results, sys.stdout, indent=1)


main(sys.argv[1:])
