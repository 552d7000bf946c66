"""brig beside the other sandboxes, and beside bare Claude Code."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from servers import DATA_PORT, MODEL_PORT
from timing import BRIG, HOME, REPO, WORK, interleaved, report, seconds, spawn, timer, write

PEERS = REPO / "target/peers"
HOMES = REPO / "target/bench-homes"
CLAUDE = os.environ["BRIG_TEST_CLAUDE"]
CLIENT = ["/usr/bin/python3", "-B", str(WORK / "client.py")]
MODEL_ENV = {"ANTHROPIC_BASE_URL": f"http://127.0.0.1:{MODEL_PORT}", "ANTHROPIC_API_KEY": "sk-ant-api03-made-up-for-a-benchmark"}
SDK = ["node", str(REPO / "benches/sdk_session.mjs"), str(PEERS / "node_modules/@anthropic-ai/claude-agent-sdk/sdk.mjs"), CLAUDE]
SESSION = "prompt: go\ntools: [Bash]\n"


def prepare() -> None:
    shutil.copy(REPO / "benches/client.py", WORK)
    srt = {
        "network": {"allowedDomains": ["allowed.test", f"127.0.0.1:{DATA_PORT}"], "deniedDomains": []},
        "filesystem": {"denyRead": ["~/.ssh"], "allowWrite": [".", "/tmp"], "denyWrite": [".env"]},
    }
    write(HOME / "srt.json", json.dumps(srt))
    write(HOME / ".codex/config.toml", '[permissions.net]\nextends = ":workspace"\n[permissions.net.network]\nenabled = true\n'
          'allow_local_binding = true\n[permissions.net.network.domains]\n"allowed.test" = "allow"\n"127.0.0.1" = "allow"\n')
    os.environ.update(NONO_NO_UPDATE_CHECK="1", SHELL="/bin/bash", BRIG_CLAUDE=CLAUDE)


def sandboxes(host: str = "allowed.test") -> dict[str, list[str]]:
    """Each one's command line, up to the command, with its allow-list on."""
    binds = ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--tmpfs", str(HOME), "--bind", str(WORK), str(WORK)]
    codex = next(PEERS.glob("node_modules/@openai/codex-linux-*/vendor/*/bin/codex"))
    return {
        "bubblewrap": ["bwrap", "--unshare-all", "--die-with-parent", "--new-session", *binds, "--"],
        "brig": [BRIG, "exec", "--allow-domain", host, "--"],
        "nono": [str(PEERS / "bin/nono"), "run", "-s", "--allow", ".", "--allow-domain", host.split(":")[0], "--"],
        "codex": [str(codex), "sandbox", "--enable", "network_proxy", "-P", "net", "--"],
        "srt": [str(PEERS / "node_modules/.bin/srt"), "-s", str(HOME / "srt.json"), "--"],
    }


def launch() -> None:
    report("Launch of `true`", "ms", interleaved({name: timer([*argv, "true"]) for name, argv in sandboxes().items()}, 101, pause=0.05))


def crowd() -> None:
    def fifty(argv: list[str]) -> float:
        start = time.perf_counter()
        failed = sum(os.waitpid(pid, 0)[1] != 0 for pid in [spawn([*argv, "true"]) for _ in range(50)])
        if failed:
            print(f"  {failed} of 50 failed: {argv[0]}", file=sys.stderr)
            assert argv[0] != BRIG
        return (time.perf_counter() - start) * 1000

    chosen = {name: argv for name, argv in sandboxes().items() if name in ("bubblewrap", "brig", "nono")}
    report("50 launches at once", "ms", interleaved({name: partial(fifty, argv) for name, argv in chosen.items()}, 9, pause=0.3))


def descendants(pid: int) -> list[int]:
    children = [int(child) for task in Path(f"/proc/{pid}/task").iterdir() for child in (task / "children").read_text().split()]
    return [pid, *(process for child in children for process in descendants(child))]


def pss_mib(pid: int) -> float:
    """A process that closes itself to inspection, as brig's init does, counts with all its resident pages."""
    try:
        text, key = Path(f"/proc/{pid}/smaps_rollup").read_text(), "Pss:"
    except PermissionError:
        text, key = Path(f"/proc/{pid}/status").read_text(), "VmRSS:"
    return next(int(line.split()[1]) for line in text.splitlines() if line.startswith(key)) / 1024


def memory() -> None:
    def idle_mib(argv: list[str]) -> float:
        pid = spawn([*argv, "sleep", "2"])
        time.sleep(1.5)
        total = 0.0
        for process in descendants(pid):
            if Path(f"/proc/{process}/comm").read_text() != "sleep\n":
                total += pss_mib(process)
        os.waitpid(pid, 0)
        return total

    report("Idle memory, PSS", "MiB", interleaved({name: partial(idle_mib, argv) for name, argv in sandboxes().items()}, 3, warm=False))


def printed(argv: list[str], env: dict[str, str] | None = None) -> Callable[[], float]:
    """A peer is tried again if it fails, as srt sometimes does. brig is not."""
    def figure(tries: int) -> float:
        ran = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=os.environ | (env or {}))
        if ran.returncode == 0:
            return float(ran.stdout.split()[-1])
        print(f"  failed: {argv[0]}: {ran.stderr[-200:]}", file=sys.stderr)
        assert tries > 1
        return figure(tries - 1)

    return partial(figure, 1 if argv[0] == BRIG else 3)


def tunnel() -> None:
    proxied = {name: argv for name, argv in sandboxes(f"127.0.0.1:{DATA_PORT}").items() if name != "bubblewrap"}
    for title, unit, figure in [("1 GiB through CONNECT", "MiB/s", "rate"), ("A new connection", "ms", "connection")]:
        report(title, unit, interleaved({name: printed([*argv, *CLIENT, figure]) for name, argv in ({"direct": []} | proxied).items()}, 5, warm=False))


def stand_in(figure: str) -> dict[str, str]:
    """Variables that make brig run the client in the agent's place."""
    program = write(HOME / f"agent-{figure}", f'#!/bin/sh\nexec {" ".join(CLIENT)} {figure} "$@"\n')
    os.chmod(program, 0o755)
    return MODEL_ENV | {"BRIG_CLAUDE": program}


def broker() -> None:
    trials = {"direct": printed([*CLIENT, "request"], MODEL_ENV), "brig": printed([BRIG, "default", ".", "-p", "go"], stand_in("request"))}
    report("A request of 200 KB to the model", "ms", interleaved(trials, 5))


def gate() -> None:
    write(HOME / "registry.json", json.dumps({"tools": [{"name": "nothing", "description": "", "command": ["true"]}]}))
    profile = write(HOME / "gate.yaml", "gate: {registry: registry.json, trail_url: 'http://127.0.0.1:8899/'}")
    trials = {"`true` itself": timer(["true"]), "through the gate": printed([BRIG, profile, ".", "-p", "go"], stand_in("gate"))}
    report("A tool that runs `true`", "ms", interleaved(trials, 9))


def unjailed(argv: list[str], stdin: str = os.devnull, homes: Path | None = HOMES) -> float:
    """One session with a fresh HOME, as brig gives each of its own.

    Claude Code does less for each shell call when that HOME lies in a temporary folder, as it does if `homes` is None.
    """
    home = tempfile.mkdtemp(dir=homes)
    quiet = {"CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1", "CLAUDE_CODE_DISABLE_AUTO_MEMORY": "1", "ENABLE_TOOL_SEARCH": "false"}
    return seconds(argv, stdin, os.environ | MODEL_ENV | quiet | {"HOME": home, "CLAUDE_CONFIG_DIR": home, "IS_SANDBOX": "1"})


def bare_claude(homes: Path | None = HOMES) -> Callable[[], float]:
    prompt = write(HOME / "prompt.jsonl", json.dumps({"type": "user", "message": {"role": "user", "content": "go"}}) + "\n")
    flags = ["--output-format=stream-json", "--input-format=stream-json", "--verbose", "--permission-mode=bypassPermissions",
             "--model=claude-haiku-4-5", "--tools=Bash", "--setting-sources=", "--strict-mcp-config"]
    return partial(unjailed, [CLAUDE, *flags], prompt, homes)


def session() -> None:
    trials = {
        "bare Claude Code": bare_claude(),
        "brig": partial(seconds, [BRIG, "session", write(HOME / "session.yaml", SESSION)], env=os.environ | MODEL_ENV),
        "Agent SDK with its sandbox": partial(unjailed, SDK),
        "bare Claude Code, HOME in TMPDIR": bare_claude(None),
    }
    report("Session of ten shell calls", "s", interleaved(trials, 41, pause=0.05))


def batch(title: str = "sessions", session: str = SESSION) -> None:
    runs, jobs, bare = 200, 4, bare_claude()

    def all_bare() -> float:
        start = time.perf_counter()
        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(lambda _: bare(), range(runs)))
        return time.perf_counter() - start

    def all_jailed() -> float:
        argv = [BRIG, "batch", write(HOME / "session.yaml", session), f"--repeat={runs}", f"--jobs={jobs}", "--out", tempfile.mkdtemp()]
        start, pid, resident = time.perf_counter(), spawn(argv, env=os.environ | MODEL_ENV), []
        while (ended := os.waitpid(pid, os.WNOHANG))[0] == 0:
            resident.append(int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * 4 / 1024)
            time.sleep(0.1)
        assert ended[1] == 0
        print(f"  the batch's resident MiB: {resident[len(resident) // 10]:.1f} early, {resident[-len(resident) // 10]:.1f} late", file=sys.stderr)
        return time.perf_counter() - start

    report(f"{runs} {title}, {jobs} at a time", "s", interleaved({"bare Claude Code": all_bare, "brig batch": all_jailed}, 2, warm=False))
