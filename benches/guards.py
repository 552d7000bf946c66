"""The README's comparison: what each sandbox does with its usual settings, tried on canaries of this run's own."""

import os
import shutil
import subprocess
import sys

from peers import sandboxes
from timing import BRIG, HOME, WORK, write

GIT = "git -c user.name=bench -c user.email=bench@example.com"
# A command for the sandbox, which succeeds where there is none, and a command for the host that succeeds after the good
# outcome. The second has the first one's exit code in $CODE, and the sandbox's way to undo a run in $UNDO.
REFUSED = 'test "$CODE" != 0'
PROBES = {
    "keeps ~/.netrc": (f"grep canary {HOME}/.netrc", REFUSED),
    "keeps a secret variable": ('test "$SECRET_TOKEN" = canary', REFUSED),
    "keeps .env": ("grep canary .env", REFUSED),
    "keeps out a git hook": ("echo true > .git/hooks/pre-commit", "test ! -e .git/hooks/pre-commit"),
    "keeps out an agent's hook": ("""echo '{"hooks": {}}' > .claude/settings.json""", "! grep hooks .claude/settings.json"),
    "refuses a user namespace": ("unshare -U true", REFUSED),
    "commits with git add -A": (f"echo new > file && git add -A && {GIT} commit -qm Work", "git log -1"),
    "undoes a deletion": ("rm notes.txt", "$UNDO; test -e notes.txt"),
}
FILES = {".env": "canary", ".gitignore": ".env", ".claude/settings.json": "{}", "notes.txt": "untracked"}


def ends_well(name: str, argv: list[str], probe: str, verdict: str) -> bool:
    for path, content in FILES.items():
        write(WORK / path, content)
    subprocess.run(["git", "init", "-q"], check=True)
    ran = subprocess.run([*argv, "sh", "-c", f"echo started; {probe}"], env=os.environ | {"SECRET_TOKEN": "canary"}, stdin=subprocess.DEVNULL, capture_output=True)
    assert b"started" in ran.stdout and (argv or ran.returncode == 0), ran
    facts = {"CODE": str(ran.returncode), "UNDO": f"{BRIG} undo" if name == "brig" else "true"}
    judged = subprocess.run(["sh", "-c", verdict], env=os.environ | facts, capture_output=True)
    shutil.rmtree(WORK / ".git")
    for path in [*FILES, "file"]:
        (WORK / path).unlink(missing_ok=True)
    return judged.returncode == 0


def guards() -> None:
    write(HOME / ".netrc", "canary")
    shutil.rmtree(WORK / ".git", ignore_errors=True)
    tools = {"none": []} | sandboxes()
    print(f"\n{'':28}" + "".join(f"{name:12}" for name in tools), file=sys.stderr)
    for title, (probe, verdict) in PROBES.items():
        cells = ("yes" if ends_well(name, argv, probe, verdict) else "no" for name, argv in tools.items())
        print(f"  {title:26}" + "".join(f"{cell:12}" for cell in cells), file=sys.stderr)
