"""Whole jobs under the MPI drop-in. Launchers print what they like, so only the jobs' and Unisono's own lines count."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
SOURCES = ROOT / "tests/dropin"
OWN_TCP = ["UNISONO_MPI_TRANSPORT= Own", "UNISONO_TRANSPORTS=tcp"]
ONLY_MPI = ["UNISONO_TRANSPORTS=cuda"]


def output_of(*command, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("UNISONO_")} | variables
    command = ["timeout", "-k", "5", "120", *map(str, command)]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert done.returncode == 0, done.stdout[-4000:]
    return done.stdout


class Mpi:
    def __init__(self, name, folder):
        self.name = name
        self.drop_in = Path(os.environ.get("BUILD", ROOT / "build")).resolve() / "lib/libunisono_mpi.so"
        self.preload = ["env", f"LD_PRELOAD={self.drop_in}", "UNISONO_LOG=info"]
        self.jobs = folder / "jobs"
        output_of(f"mpicc.{name}", "-rdynamic", SOURCES / "jobs.c", "-o", self.jobs, "-ldl")

    def launch(self, *arguments):
        return output_of(ROOT / "tests/support/in_private_network", f"mpiexec.{self.name}", *arguments)

    def run(self, *job, ranks=2, settings=()):
        output = self.launch("-n", ranks, *self.preload, *settings, self.jobs, *job)
        assert output.count("finished") >= ranks
        return output


@pytest.fixture(scope="module")
def open_mpi(tmp_path_factory):
    return Mpi("openmpi", tmp_path_factory.mktemp("openmpi"))


@pytest.fixture(scope="module", params=["openmpi", "mpich"])
def mpi(request, open_mpi, tmp_path_factory):
    return open_mpi if request.param == "openmpi" else Mpi("mpich", tmp_path_factory.mktemp("mpich"))


@pytest.mark.parametrize("binding", ["HEADER", "MODULE", "F08"])
def test_fortran_is_served(mpi, binding, tmp_path):
    program = tmp_path / "bindings"
    flags = [f"-D{binding}", "-fallow-argument-mismatch", "-w"]
    output_of(f"mpifort.{mpi.name}", *flags, SOURCES / "bindings.F90", "-o", program)
    assert "served 18 of 18" in mpi.launch("-n", 2, *mpi.preload, program)


def test_nothing_is_said_by_default(mpi):
    assert "unisono:" not in mpi.run("count", settings=["UNISONO_LOG="])


def test_report_says_what_was_handed_down_and_that_does_not_look_for_cuda(mpi):
    output = mpi.run("hand_down")
    assert "served 100 of 300" in output
    assert re.search(r"MPI_Allreduce +100 +handed down: Unisono lacks this type or operator", output)
    assert re.search(r"MPI_Allreduce +100 +handed down: the communicator has one rank", output)
    assert re.search(r"MPI_Bcast +100 +served", output)


def test_children_without_the_drop_in_can_be_merged(open_mpi):
    # Open MPI's shared memory does not reach another job.
    loopback = ["--mca", "btl", "self,tcp", "--mca", "btl_tcp_if_include", "lo"]
    assert "has ranks of another job" in open_mpi.launch(*loopback, "-n", 2, *open_mpi.preload, open_mpi.jobs, "merge")


def test_a_rank_may_lack_the_drop_in(open_mpi):
    job = [open_mpi.jobs, "count"]
    output = open_mpi.launch("-n", 2, *open_mpi.preload, *job, ":", "-n", 1, *job)
    assert output.count("finished") == 3
    assert "warning: not every rank has the drop-in" in output


@pytest.mark.parametrize("setting", ["UNISONO_TIMEOUT=banana", "UNISONO_MPI_TRANSPORT=own"])
def test_calls_are_handed_down_if_set_up_fails_on_one_rank(mpi, setting):
    job = [mpi.jobs, "count"]
    output = mpi.launch("-n", 1, *mpi.preload, *job, ":", "-n", 1, *mpi.preload, setting, *job)
    assert output.count("finished") == 2
    assert "warning: set-up failed" in output
    assert re.search(r"MPI_Allreduce +2 +handed down: set-up failed", output)


def test_a_missing_build_is_named(mpi, tmp_path):
    alone = shutil.copy(mpi.drop_in, tmp_path)
    output = mpi.run("count", settings=[f"LD_PRELOAD={alone}"])
    assert re.search(rf"build for .* is missing.*unisono-mpi/{mpi.name}\.so", output)


def test_stubs_in_place_of_an_mpi_are_left_alone(open_mpi, tmp_path):
    (tmp_path / "stubs.c").write_text("int MPI_Barrier(int comm) { return comm + 1; }")
    (tmp_path / "main.c").write_text("int MPI_Barrier(int); int main(void) { return MPI_Barrier(41) != 42; }")
    output_of("cc", "-shared", "-fPIC", tmp_path / "stubs.c", "-o", tmp_path / "stubs.so")
    output_of("cc", tmp_path / "main.c", tmp_path / "stubs.so", "-o", tmp_path / "main")
    assert "unisono:" not in output_of(*open_mpi.preload, tmp_path / "main")


@pytest.mark.parametrize("settings", [OWN_TCP, ONLY_MPI], ids=["own", "mpi"])
def test_the_job_ends_cleanly_with_data_under_way(mpi, settings):
    output = mpi.run("late_receiver", settings=settings)
    assert "served 4 of 4" in output
    assert ("joined by TCP" in output) == (settings is OWN_TCP)


def test_collectives_in_the_callbacks_of_finalize_are_served(mpi):
    assert "served 2 of 2" in mpi.run("collective_in_finalize")


def test_many_communicators_need_few_descriptors(open_mpi):
    assert "served 200 of 200" in open_mpi.run("many_communicators", settings=[*OWN_TCP, "prlimit", "--nofile=256"])


def test_a_timeout_that_is_set_counts(open_mpi):
    assert "has waited" in open_mpi.run("dawdle", settings=["UNISONO_TIMEOUT=0.5"])


def test_a_rank_that_ends_in_place_of_a_call_is_named(mpi):
    assert "without doing its part" in mpi.run("skip", settings=ONLY_MPI)


def test_an_error_too_long_for_mpi_is_printed_whole(open_mpi):
    output = open_mpi.run("differ", ranks=4)
    assert "all_reduce(count=4, int32, sum)" in output
    assert "Every rank must make the same calls in the same order." in output


def test_hosts_are_joined_by_mpis_messages_with_the_same_bits_and_checks(open_mpi):
    def on_hosts(job):
        command = [
            ROOT / "bench/on_hosts",
            "2x2",
            "any",
            *open_mpi.preload,
            "UNISONO_TRANSPORTS=shm",
            open_mpi.jobs,
            job,
        ]
        return output_of(*command, MPIRUN="mpiexec.openmpi")

    apart = on_hosts("bits")
    assert "on 2 hosts joined by the caller's transport" in apart
    assert "served 72 of 72" in apart
    digests = re.findall(r"digest (\w+)", apart + open_mpi.run("bits", ranks=4))
    assert digests == digests[:1] * 8
    assert len(re.findall(r"^error: .*differs between ranks", on_hosts("differ"), re.MULTILINE)) == 4


def test_messages_and_handed_down_calls_are_staged_for_a_double_of_the_cuda_driver(mpi, tmp_path):
    driver = tmp_path / "libcuda.so.1"
    output_of("cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", SOURCES / "fake_cuda.c", "-o", driver)
    mpi.run("halo", driver)
