import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def build():
    return Path(os.environ.get("BUILD", ROOT / "build"))


@pytest.fixture
def run():
    def run(*command, **variables):
        programs = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        loopback = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "UNISONO_TIMEOUT": "120"}
        modules = ":".join(filter(None, [str(ROOT / "examples"), os.environ.get("PYTHONPATH")]))
        environment = os.environ | loopback | {"PATH": programs, "PYTHONPATH": modules} | variables
        done = subprocess.run(
            ["timeout", "600", *map(str, command)], env=environment, cwd=ROOT, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[:6000]
        return done.stdout

    return run


@pytest.fixture
def torchrun(run):
    def torchrun(ranks, *arguments, **variables):
        meeting = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
        return run(
            sys.executable,
            "-m",
            "torch.distributed.run",
            *meeting,
            f"--nproc-per-node={ranks}",
            *arguments,
            **variables,
        )

    return torchrun


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("this machine has no GPU")
    return request.param
