"""Lists the functions that brig's short commands run, for build.rs to link side by side. It needs perf and root.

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


def functions(args: str, stdin: str) -> list[str]:
    """Those in which a sample fell, over so many runs that few are missed."""
    samples = str(HOME / "samples")
    loop = f'for _ in $(seq {RUNS}); do "$0" {args} <"$1" >/dev/null || exit; done'
    subprocess.run(["perf", "record", "-q", "-e", "cpu-clock:u", "-F", "25000", "-o", samples, "sh", "-c", loop, BRIG, stdin], check=True)
    script = subprocess.check_output(["perf", "script", "-i", samples, "--no-demangle", "-F", "ip,sym"], text=True)
    return sorted(set(re.findall(r" (_[ZR]\S+)", script)))


def main() -> None:
    os.environ.update(HOME=str(HOME), PATH="/usr/bin:/bin", BRIG_CLAUDE="/bin/true")
    write(HOME / ".gitconfig", "[user]\nname = bench\n")
    os.chdir(tree("project", 100))
    commands = ["claude hook pre-tool-use", "list", "exec --print true", "crankfix --print", "exec --allow-domain a.test true", "claude status-line"]
    payload = write(HOME / "payload.json", json.dumps({"cwd": str(Path.cwd()), "model": {"id": "claude-haiku-4-5"}}))
    found = dict.fromkeys(symbol for command in commands for symbol in functions(command, payload))
    print("# Written by benches/hot.py, and read by build.rs.", *found, sep="\n")


main()
