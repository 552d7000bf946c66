"""A session with Codex and with OpenCode, each beside that agent bare."""

import json
import os
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

from peers import HOMES
from servers import MODEL_PORT
from timing import BRIG, HOME, interleaved, report, seconds, write

HEADLESS = {"codex": ["exec", "--skip-git-repo-check", "go"], "opencode": ["run", "go"]}
OWN_VARIABLES = ("CODEX_", "OPENCODE_", "BRIG_MODEL_KEY")


def bare(plan: dict, arguments: list[str]) -> float:
    """The agent with no jail and no broker, in a new HOME that has the settings of brig's plan."""
    home = tempfile.mkdtemp(dir=HOMES)
    broker = next(it["on"]["tcp"] for it in plan["network"]["listeners"] if it["serves"] == "broker")

    def moved(text: str) -> str:
        return text.replace(plan["env"]["HOME"], home).replace("/run/brig", home).replace(broker, f"127.0.0.1:{MODEL_PORT}")

    for file in plan["files"]:
        if any(name in file["path"] for name in HEADLESS):
            write(Path(moved(file["path"])), moved(file["content"]))
    own = {name: moved(value) for name, value in plan["env"].items() if name.startswith(OWN_VARIABLES)}
    elapsed = seconds([plan["argv"][0], *arguments], env=os.environ | own | {"HOME": home})
    shutil.rmtree(home)
    return elapsed


def agents() -> None:
    for name, arguments in HEADLESS.items():
        env = os.environ | {"OPENAI_BASE_URL": f"http://127.0.0.1:{MODEL_PORT}/v1", f"BRIG_{name.upper()}": os.environ[f"BRIG_TEST_{name.upper()}"]}
        session = [BRIG, "session", write(HOME / "any.yaml", "prompt: go\n"), "--agent", name]
        plan = json.loads(subprocess.run([*session, "--print", "--json"], env=env, check=True, capture_output=True).stdout)
        trials = {f"bare {name}": partial(bare, plan, arguments), "brig": partial(seconds, session, env=env)}
        report(f"Session of ten shell calls, with {name}", "s", interleaved(trials, int(os.environ.get("BRIG_TEST_ROUNDS") or 21), pause=0.05))
