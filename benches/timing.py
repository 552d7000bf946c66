"""Running commands in turn, timing them, and reporting ratios."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

REPO = Path(__file__).resolve().parent.parent
BRIG = os.environ.get("BRIG_TEST_BINARY") or str(REPO / "target/release/brig")
HOME = Path(os.environ["HOME"]) / "home"
WORK = HOME / "work"

Figures = dict[str, float]
results: dict[str, Figures] = {}


def spawn(argv: list[str], stdin: str = os.devnull, env: dict[str, str] | None = None) -> int:
    """Starts a command as cheaply as Python can, with its output thrown away."""
    streams = [(os.POSIX_SPAWN_OPEN, fd, path, mode, 0) for fd, path, mode in
               [(0, stdin, os.O_RDONLY), (1, os.devnull, os.O_WRONLY), (2, os.devnull, os.O_WRONLY)]]
    return os.posix_spawnp(argv[0], argv, os.environ if env is None else env, file_actions=streams)


def seconds(argv: list[str], stdin: str = os.devnull, env: dict[str, str] | None = None) -> float:
    """The wall time of one run, which must succeed."""
    start = time.perf_counter()
    _, status = os.waitpid(spawn(argv, stdin, env), 0)
    elapsed = time.perf_counter() - start
    if status != 0:
        again = subprocess.run(argv, stdin=subprocess.DEVNULL, env=env, capture_output=True, text=True)
        raise SystemExit(f"failed: {argv}\n{again.stdout[-2000:]}{again.stderr[-2000:]}")
    return elapsed


def timer(argv: list[str], stdin: str = os.devnull) -> Callable[[], float]:
    return lambda: seconds(argv, stdin) * 1000


def interleaved(trials: dict[str, Callable[[], float]], rounds: int, pause: float = 0.0, warm: bool = True) -> Figures:
    """The median of each trial. They take turns, so that a busy moment weighs on all alike.

    `pause` lets the kernel finish tearing down one trial's namespaces before the next is timed.
    """
    samples: dict[str, list[float]] = {name: [] for name in trials}
    for turn in range(-1 if warm else 0, rounds):
        names = list(trials)
        for name in names[turn % len(names):] + names[:turn % len(names)]:
            time.sleep(pause)
            figure = trials[name]()
            if turn >= 0:
                samples[name].append(figure)
    return {name: statistics.median(figures) for name, figures in samples.items()}


def report(title: str, unit: str, figures: Figures) -> None:
    """Shows each figure with its ratio to the first."""
    results[title] = figures
    base = next(iter(figures.values()))
    print(f"\n{title}", file=sys.stderr)
    for name, figure in figures.items():
        print(f"  {name:44} {figure:10.3f} {unit:6} {figure / base:7.2f}x", file=sys.stderr, flush=True)


def write(path: Path, text: str) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return str(path)
