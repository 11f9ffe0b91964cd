import os
import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import sleep

import pytest

import unisono

EXAMPLE = Path(__file__).parents[2] / "examples/heal.py"


def test_a_newcomer_joins_by_a_fresh_id_and_agrees_on_the_last_call():
    world = unisono.init(id=unisono.create_id(), rank=0, size=1, joinable=True, timeout=60)
    assert world.grow() == (None, 0)
    with pytest.raises(unisono.ArgumentError, match="most_ranks"):
        world.grow(0)
    with pytest.raises(unisono.ArgumentError, match="joinable"):
        world.duplicate().newcomers()

    def newcomer():
        joined, finished = unisono.join(id=meeting, timeout=60)
        with joined:
            return joined.rank, finished, joined.all_reduce(2)

    meeting = world.id()
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(newcomer)
        for _ in range(6000):
            before = world.finished_calls()
            grown, finished = world.grow()
            if grown is not None:
                break
            sleep(0.01)
        with grown:
            assert (finished, grown.all_reduce(1)) == (before, 3)
        assert outcome.result() == (1, finished, 3)


def test_the_example_survives_kills_takes_in_newcomers_and_learns_as_one_rank_does(run):
    steps = ["--steps", "100000", "--print-every", "1"]
    command = [sys.executable, "-m", "unisono", "run", "-n", "2", "--replace", "2", "--", sys.executable, EXAMPLE]
    victims = [0, 1]
    first_pids = None
    losses = {}
    with subprocess.Popen(["timeout", "500", *command, *steps], stdout=subprocess.PIPE, text=True) as job:
        killed = set()
        for line in job.stdout:
            step, loss, pids = re.fullmatch(r"step (\d+), loss (\S+), \d+ ranks, pids (.*)\n", line).groups()
            pids = [int(pid) for pid in pids.split()]
            losses[int(step)] = loss
            if len(pids) < 2 or killed & set(pids):
                continue
            first_pids = first_pids or pids
            if not victims:
                break
            killed.add(pids[victims[0]])
            os.kill(pids[victims.pop(0)], signal.SIGKILL)
        job.terminate()
    assert killed == set(first_pids)
    assert len(pids) == 2 and not killed & set(pids)
    alone = run(sys.executable, EXAMPLE, "--steps", step, "--print-every", step)
    assert f"loss {loss}," in alone
    assert float(loss) < float(losses[1]) / 2
    assert len(EXAMPLE.read_text().splitlines()) < 100
