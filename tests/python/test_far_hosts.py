"""Hosts with a long way between them, where plans take longer pieces."""

import os
import subprocess

import pytest
from conftest import ROOT


@pytest.mark.skipif(not os.access("/dev/net/tun", os.W_OK), reason="the delay needs TAP devices")
@pytest.mark.parametrize(("hosts", "delay", "is_far"), [("3", "3", True), ("3", "", False), ("2x2", "3", True)])
def test_all_ranks_agree_on_the_distance_and_every_call_is_right(build, hosts, delay, is_far):
    # Only host 0 is far from the rest. The largest size takes several pieces, which would not fit on boards.
    bench = [build / "bin/unisono", "bench", "all", "--sizes", "12,3000000", "--iterations", "1"]
    long = [build / "bin/unisono", "bench", "all_reduce", "--sizes", "40000004", "--iterations", "1"]
    for command in (bench, long):
        done = subprocess.run(
            ["timeout", "200", ROOT / "bench/on_hosts", hosts, "any", *command],
            env=os.environ | {"DELAY": delay, "UNISONO_LOG": "info", "UNISONO_MULTICAST": "off"},
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, done.stderr
        assert ("ms apart" in done.stderr) == is_far
