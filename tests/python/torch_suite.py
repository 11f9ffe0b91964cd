"""Runs the distributed tests that ship inside PyTorch on Gloo and on Unisono, and lists the differences.

It needs `pip install expecttest`, and fails if a test passes only on Gloo for another reason than Gloo's wording.
Unisono stands in for Gloo, so the tests that are only for Gloo run too.
"""

import argparse
import collections
import multiprocessing
import os
import re
import sys
import tempfile
import unittest

# These get as far as they should, and then look for Gloo's name or sentence. The values match what they say about that.
WORDING = {
    "test_ddp_logging_data_cpu": "'custom' != 'gloo'",
    "test_monitored_barrier_gloo": 'monitoredBarrier[^"]*" does not match',
    "test_monitored_barrier_gloo_rank_0_timeout": 'monitoredBarrier" does not match',
    "test_monitored_barrier_gloo_subgroup": 'monitoredBarrier" does not match',
    "test_monitored_barrier_failure_order": " does not match ",
    "test_monitored_barrier_wait_all_ranks": " does not match ",
}


def load_tests(ranks):
    os.environ.update(BACKEND="gloo", WORLD_SIZE=str(ranks), GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    # Registration looks at this once, and each new group again.
    os.environ["UNISONO_TORCH_REPLACE"] = "none"
    import torch._dynamo  # noqa: F401 (or each rank would import it)
    from torch.testing._internal.distributed import distributed_test

    from unisono._torch import _extension

    _extension()

    class Forked(distributed_test.TestDistBackend, distributed_test.DistributedTest._DistTestBase):
        def setUp(self):
            super().setUp()
            self._start_processes(multiprocessing.get_context("fork").Process)

    Forked.setUpClass()
    return Forked


def outcome(tests, name, replaced):
    """Returns "passed", "skipped" or "failed", and what was said."""
    os.environ["UNISONO_TORCH_REPLACE"] = replaced
    result = unittest.TestResult()
    streams = [os.dup(1), os.dup(2)]
    with tempfile.TemporaryFile("w+") as log:
        for stream in (1, 2):
            os.dup2(log.fileno(), stream)
        try:
            tests(name).run(result)
        finally:
            sys.stdout.flush()
            for stream, saved in enumerate(streams, 1):
                os.dup2(saved, stream)
                os.close(saved)
        log.seek(0)
        said = log.read()
    if not result.wasSuccessful():
        return "failed", "".join(text for _, text in result.errors + result.failures)
    if not result.skipped and replaced == "gloo" and "standing in" not in said:
        return "failed", "Unisono did not run."
    return "skipped" if result.skipped else "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2, help="the tests of subgroups need 8")
    parser.add_argument("pattern", nargs="?", default="", help="only the tests whose name has this regular expression")
    arguments = parser.parse_args()
    tests = load_tests(arguments.ranks)
    counts = collections.Counter()
    for name in unittest.defaultTestLoader.getTestCaseNames(tests):
        if not re.search(arguments.pattern, name):
            continue
        gloo, _ = outcome(tests, name, "none")
        ours, text = outcome(tests, name, "gloo") if gloo != "skipped" else (gloo, "")
        if gloo == ours:
            counts[f"{gloo} on both"] += 1
        elif gloo == "passed" and name in WORDING and re.search(WORDING[name], text):
            counts["differ in wording"] += 1
            print(f"{name}: differs in wording", flush=True)
        else:
            counts["passed only on Gloo" if gloo == "passed" else "failed on Gloo"] += 1
            print(f"{name}: {gloo} on Gloo, {ours} on Unisono\n{text[-1200:]}", flush=True)
    print(", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    return counts["passed only on Gloo"] != 0


if __name__ == "__main__":
    sys.exit(main())
