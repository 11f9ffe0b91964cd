"""Programs that have never heard of Unisono. The drop-ins come from the CMake build."""

import importlib.util
import os
import re
import socket
import sys

import pytest

MPI_PROGRAM = """
import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
data = np.arange(5.0) * world.rank
world.Allreduce(MPI.IN_PLACE, data)
world.Iallreduce(MPI.IN_PLACE, data, MPI.MAX).Wait()
assert data.tolist() == [0, 3, 6, 9, 12]
assert world.allgather("x" * world.rank) == ["", "x", "xx"]
assert world.alltoall([(world.rank, peer) for peer in range(3)]) == [(peer, world.rank) for peer in range(3)]
assert world.bcast({"from": world.rank}, root=2) == {"from": 2}
try:
    world.Dup().Allreduce(MPI.IN_PLACE, data.astype("i4" if world.rank else "f4"))
except MPI.Exception as error:
    print(error)
"""


def test_mpi4py(run, build, tmp_path):
    program = tmp_path / "program"
    program.write_text(f"#!{sys.executable}{MPI_PROGRAM}")
    program.chmod(0o755)
    output = run("tests/dropin/mpi_test.sh", "mpirun.openmpi", build / "lib/libunisono_mpi.so", program)
    assert output.count("differs between ranks") == 3


@pytest.mark.parametrize(("ranks", "library"), [(2, "libunisono_nccl.so"), (4, "unisono-nccl/libnccl.so.2")])
def test_pytorchs_nccl_backend_trains_on_one_gpu(torchrun, build, ranks, library):
    import torch

    if not torch.cuda.is_available():
        pytest.skip("this machine has no GPU")
    output = torchrun(
        ranks, "examples/train.py", "--backend=nccl", "--device=cuda", LD_PRELOAD=str(build / "lib" / library)
    )
    losses = re.findall(r"loss (\S+)", output)
    assert float(losses[2]) < float(losses[0]) / 2


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@pytest.mark.parametrize("ranks", [2, 4])
def test_jaxs_psum_runs_on_one_gpu(run, build, ranks, device):
    if not importlib.util.find_spec("jax"):
        pytest.skip("JAX is not installed")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    output = run(
        *(
            "sh",
            "-c",
            'exec "$@" 2>&1',
            "-",
            build / "bin/unisono",
            "run",
            "-n",
            ranks,
            "--",
            "env",
            "LD_PRELOAD=libnccl.so",
        ),
        *(sys.executable, "tests/python/jax_psum.py", port),
        LD_LIBRARY_PATH=f"{build / 'lib/unisono-nccl'}:{os.environ.get('LD_LIBRARY_PATH', '')}",
        UNISONO_LOG="info",
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )
    assert output.count("passed") == ranks and "share one GPU" in output
