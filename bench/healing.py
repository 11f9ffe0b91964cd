"""The time from a kill to the next training step: examples/heal.py, torchft on Unisono and on Gloo, and a restart.

    python bench/healing.py --kills 5

A rank is killed whenever the job has made 20 steps with all its ranks. It needs torchft, and makes a private network.
"""

import argparse
import contextlib
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

HERE = Path(__file__).parent
RANKS = 3
STEPS_BETWEEN_KILLS = 20
MOST_STEPS = "1000000"
LINE = re.compile(r"step (\d+),.* (\d+) ranks, pids ([\d ]+)$")


@contextlib.contextmanager
def job(way: str, kills: int) -> Iterator[list[str]]:
    replacing = ["unisono", "run", "-n", str(RANKS), "--replace", str(kills), "--", sys.executable]
    worker = str(HERE / "healing_worker.py")
    if way == "example":
        yield [*replacing, str(HERE.parent / "examples/heal.py"), "--steps", MOST_STEPS, "--print-every", "1"]
    elif way == "torchrun":
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        launcher = [sys.executable, "-m", "torch.distributed.run", *meeting, f"--nproc-per-node={RANKS}"]
        with tempfile.TemporaryDirectory() as folder:
            yield [*launcher, f"--max-restarts={kills}", worker, "restarts", f"{folder}/checkpoint", MOST_STEPS]
    else:
        from torchft.coordination import LighthouseServer

        # By default it takes 5 s to give up on a rank, which would hide any difference.
        lighthouse = LighthouseServer(
            bind="127.0.0.1:0", min_replicas=2, join_timeout_ms=100, quorum_tick_ms=10, heartbeat_timeout_ms=150
        )
        os.environ["TORCHFT_LIGHTHOUSE"] = f"http://127.0.0.1:{lighthouse.address().rsplit(':', 1)[1]}"
        yield [*replacing, worker, "torchft", way.removeprefix("torchft-"), MOST_STEPS]
        lighthouse.shutdown()


def pauses(lines: Iterator[str], kills: int) -> Iterator[float]:
    """A step with all the old ranks was under way at the kill, and does not count."""
    pids: set[int] = set()
    first_step: int | None = None
    killed_at: float | None = None
    for line in lines:
        if not (match := LINE.search(line)):
            continue
        step, ranks, listed = int(match[1]), int(match[2]), set(map(int, match[3].split()))
        if killed_at is not None:
            if ranks == RANKS and listed <= pids:
                continue
            yield time.monotonic() - killed_at
            if (kills := kills - 1) == 0:
                return
            killed_at = first_step = None
            pids = set()
        if ranks < RANKS:
            first_step = None
            continue
        pids |= listed
        first_step = first_step or step
        if step >= first_step + STEPS_BETWEEN_KILLS and len(pids) >= RANKS:
            killed_at = time.monotonic()
            os.kill(sorted(listed)[kills % len(listed)], signal.SIGKILL)


def measure(way: str, kills: int) -> list[float]:
    with job(way, kills) as command, tempfile.TemporaryFile("w+") as errors:
        limit = ["timeout", str(60 + 30 * kills)]
        with subprocess.Popen([*limit, *command], stdout=subprocess.PIPE, stderr=errors, text=True) as launcher:
            assert launcher.stdout is not None
            times = list(pauses(launcher.stdout, kills))
            launcher.terminate()
        if len(times) < kills:
            errors.seek(0)
            sys.exit(f"{way} ended after {len(times)} kills:\n{errors.read()[-4000:]}")
    return times


def main() -> None:
    ways = ["example", "torchft-unisono", "torchft-gloo", "torchrun"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=5)
    parser.add_argument("--ways", nargs="+", choices=ways, default=ways)
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if not arguments.inside:
        private = str(HERE.parent / "tests/support/in_private_network")
        os.execv(private, [private, sys.executable, *sys.argv, "--inside"])
    os.environ.update(GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1", RUST_LOG="error")
    for way in arguments.ways:
        times = [1000 * each for each in measure(way, arguments.kills)]
        print(f"{way}: median {statistics.median(times):.0f} ms, worst {max(times):.0f} ms", flush=True)


if __name__ == "__main__":
    main()
