"""PyTorch programs that count on NCCL's ways. Between GPUs, each rank poses as a host of its own."""

import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

PROGRAM = Path(__file__).with_name("torch_streams.py")
OURS = ["backend-shared", "backend-over_nccl", "drop_in-shared", "drop_in-over_nccl"]


@pytest.fixture
def start(build, tmp_path):
    def start(way, device, ranks, *programs):
        """Returns how and when each rank ended. No launcher ends the others when one fails."""
        library, placement = way.split("-")

        def run_rank(rank):
            variables = {"RANK": str(rank), "WORLD_SIZE": str(ranks), "STORE": str(tmp_path / "store")}
            variables |= {"NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
            if placement == "over_nccl":
                variables["NCCL_HOSTID"] = str(rank)
            if library == "drop_in":
                variables["LD_PRELOAD"] = str(build / "lib/libunisono_nccl.so")
            command = [sys.executable, PROGRAM, "unisono" if library == "backend" else "nccl", device, *programs]
            done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=240)
            return done, time.time()

        with ThreadPoolExecutor(ranks) as pool:
            return list(pool.map(run_rank, range(ranks)))

    return start


def expect_success(outcomes):
    for done, _ in outcomes:
        assert done.returncode == 0, done.stdout + done.stderr[-3000:]


def test_pipeline_schedules_on_the_cpu(start):
    expect_success(start("backend-shared", "cpu", 2, "pipelines"))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("way", [*OURS, "nccl-over_nccl"])
def test_pipeline_schedules_and_other_orders_complete(start, way, device):
    expect_success(start(way, device, 3, "late_peer", "messages", "opposite_orders", "graphs_of_sends", "pipelines"))


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("program", ["death_in_replays", "death_in_eager_calls"])
@pytest.mark.parametrize("way", OURS)
def test_a_death_stops_the_program_before_a_step_on_bad_data(start, way, program, device):
    (survivor, end), (victim, _) = start(way, device, 2, program)
    assert survivor.returncode != 0
    assert re.findall(r"step (\d+) (\S+)", survivor.stdout) == [(str(step), "2.0") for step in range(5)], (
        survivor.stderr
    )
    assert re.search(r"rank 1 \(.*\) died", survivor.stderr), survivor.stderr
    print(f"{way} {program}: ended {end - float(victim.stdout.split()[-1]):.1f} s after the death")
