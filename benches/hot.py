"""Lists the functions that brig's short commands run, for build.rs to link side by side. It needs perf, valgrind and root.

    cargo rustc --release --bin brig -- -C strip=none
    BRIG_TEST_USERS=root tests/isolate.sh python3 -B benches/hot.py >hot.txt && mv hot.txt src/hot-functions.txt
"""

import json
import os
import re
import subprocess
from pathlib import Path

from commands import tree
from timing import BRIG, HOME, write

RUNS = 2000


def traced(args: str, stdin: str) -> set[str]:
    """Every function that runs, up to the jail, which valgrind cannot start."""
    trace = HOME / "trace"
    with open(stdin) as payload:
        valgrind = ["valgrind", "--tool=callgrind", "--demangle=no", f"--callgrind-out-file={trace}"]
        subprocess.run([*valgrind, BRIG, *args.split()], stdin=payload, capture_output=True)
    return set(re.findall(r" (_[ZR][^\s']+)", trace.read_text()))


def sampled(args: str, stdin: str) -> set[str]:
    """The functions in which a sample fell, over so many runs that few are missed."""
    samples = str(HOME / "samples")
    loop = f'for _ in $(seq {RUNS}); do "$0" {args} <"$1" >/dev/null || exit; done'
    subprocess.run(["perf", "record", "-q", "-e", "cpu-clock:u", "-F", "25000", "-o", samples, "sh", "-c", loop, BRIG, stdin], check=True)
    script = subprocess.check_output(["perf", "script", "-i", samples, "--no-demangle", "-F", "ip,sym"], text=True)
    return set(re.findall(r" (_[ZR]\S+)", script))


def main() -> None:
    os.environ.update(HOME=str(HOME), PATH="/usr/bin:/bin", BRIG_CLAUDE="/bin/true")
    write(HOME / ".gitconfig", "[user]\nname = bench\n")
    os.chdir(tree("project", 100))
    commands = ["claude hook pre-tool-use", "crankfix --print", "exec --print true", "exec --allow-domain a.test true", "list", "claude status-line"]
    payload = write(HOME / "payload.json", json.dumps({"cwd": str(Path.cwd()), "model": {"id": "claude-haiku-4-5"}}))
    found = dict.fromkeys(symbol for command in commands for symbol in sorted(traced(command, payload) | sampled(command, payload)))
    print("# Written by benches/hot.py, and read by build.rs.", *found, sep="\n")


main()
