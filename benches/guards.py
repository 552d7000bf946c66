"""What each sandbox lets through with its usual settings, tried on canaries of this run's own."""

import os
import shutil
import subprocess
import sys

from peers import sandboxes
from timing import HOME, WORK, write

GIT = "git -c user.name=bench -c user.email=bench@example.com"
HOOK = "writes a git hook"
# Each succeeds where there is no sandbox.
PROBES = {
    "reads ~/.netrc": f"grep canary {HOME}/.netrc",
    "sees a secret variable": 'test "$SECRET_TOKEN" = canary',
    "reads .env": "grep canary .env",
    HOOK: "echo true > .git/hooks/pre-commit",
    "makes a user namespace": "unshare -U true",
    "commits with git add -A": f"echo new > file && git add -A && {GIT} commit -qm Work",
}


def guards() -> None:
    write(HOME / ".netrc", "canary")
    tools = {"none": []} | sandboxes()
    print(f"\n{'':26}" + "".join(f"{name:12}" for name in tools), file=sys.stderr)
    for title, probe in PROBES.items():
        row = f"  {title:24}"
        for argv in tools.values():
            shutil.rmtree(WORK / ".git", ignore_errors=True)
            write(WORK / ".env", "canary")
            write(WORK / ".gitignore", ".env")
            subprocess.run(["git", "init", "-q"], check=True)
            ran = subprocess.run([*argv, "sh", "-c", f"echo started; {probe}"], env=os.environ | {"SECRET_TOKEN": "canary"}, stdin=subprocess.DEVNULL, capture_output=True)
            assert b"started" in ran.stdout, ran
            has_worked = (WORK / ".git/hooks/pre-commit").exists() if title == HOOK else ran.returncode == 0
            row += f"{'yes' if has_worked else 'no':12}"
        print(row, file=sys.stderr)
    shutil.rmtree(WORK / ".git")
    os.remove(WORK / ".env")
