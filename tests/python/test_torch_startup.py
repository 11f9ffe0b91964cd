"""How the backend comes into a program: registration, the first compilation, and standing in for other backends."""

import contextlib
import io
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch_ranks import backend_of, on_ranks, total

import _unisono_autoload
import unisono
from unisono._torch import build


def test_importing_pytorch_loads_nothing_of_the_package(run, tmp_path):
    (tmp_path / "unisono.py").write_text("raise ImportError('the library is missing')")
    program = (
        f"import sys; sys.path.insert(0, {str(tmp_path)!r}); import torch; print(torch.distributed.Backend.UNISONO)"
    )
    assert run(sys.executable, "-c", program, UNISONO_TORCH_REPLACE="nonsense") == "unisono\n"


def test_an_unchanged_program_runs_under_unisono_run(run):
    program = """if True:
        import sys, torch, torch.distributed as dist
        sys.stderr = sys.stdout
        dist.init_process_group("gloo")
        data = torch.ones(1)
        dist.all_reduce(data)
        dist.irecv(torch.ones(1), 1 - dist.get_rank())
        print(f"{dist.group.WORLD._get_backend(data.device).name()} gives {data.item()}")"""
    output = run("unisono", "run", "-n", 2, "--", sys.executable, "-c", program, UNISONO_TORCH_REPLACE="gloo,nccl")
    assert output.count("unisono gives 2.0") == 2 and output.count("standing in for PyTorch's gloo and nccl") == 1


def replace(names):
    os.environ["UNISONO_TORCH_REPLACE"] = names
    _unisono_autoload.register()


@on_ranks(2, starts=False)
def test_replaced_backends_keep_their_names(job):
    replace(" NCCL, gloo ")
    with contextlib.redirect_stderr(io.StringIO()) as log:
        job.start("nccl")
        groups = {name: dist.new_group(backend=name) for name in ("gloo", "nccl", "cpu:gloo,cuda:nccl", "unisono")}
        assert dist.get_backend(dist.new_group()) == "nccl"
        dist.new_group([1], backend="gloo")
    assert log.getvalue().count("standing in") == (job.rank == 0)
    for name, group in groups.items():
        assert (dist.get_backend(group), backend_of(group).name(), total(1, group)) == (name, "unisono", 2)
    dist.monitored_barrier(groups["gloo"])
    batch = [dist.P2POp(op, torch.ones(1), 1 - job.rank, groups["gloo"]) for op in (dist.isend, dist.irecv)]
    sending, receiving = dist.batch_isend_irecv(batch)
    assert sending.wait() and receiving.wait()


@on_ranks(2, starts=False)
def test_only_the_listed_backends_are_replaced(job):
    for names, asked, made in [("nccl", "gloo", "gloo"), ("none", "gloo", "gloo"), ("gloo", "cpu:gloo", "unisono")]:
        replace(names)
        dist.init_process_group(asked, store=dist.PrefixStore(names, job.store), rank=job.rank, world_size=2)
        assert (backend_of().name(), total(1)) == (made, 2)
        job.meet(names)
        dist.destroy_process_group()
    replace("gloo,ncl")
    with pytest.raises(ValueError, match="UNISONO_TORCH_REPLACE is 'gloo,ncl'"):
        job.start("gloo")


@on_ranks(1, starts=False)
def test_without_a_writable_home_the_backend_goes_to_a_private_temporary_folder(job):
    compiled = build._place_for(build._file_name())
    build._compile_once(compiled)
    build._compile = lambda target: shutil.copy(compiled, target)
    os.environ.pop("XDG_CACHE_HOME", None)
    os.environ["HOME"] = "/proc"  # Not even root can write there.
    build.tempfile.tempdir = str(job.folder)
    folder = job.folder / f"unisono-{os.geteuid()}"
    folder.mkdir()
    folder.chmod(0o777)
    with pytest.raises(unisono.Error, match="not this user's alone"):
        job.start()
    folder.rmdir()
    job.start()
    assert total(1) == 1 and str(folder) in Path("/proc/self/maps").read_text()
