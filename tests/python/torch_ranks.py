"""Runs a test's body on several ranks. Importing PyTorch is slow, so one server does it, and forks them all."""

import faulthandler
import functools
import importlib
import inspect
import multiprocessing.connection
import os
import signal
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

LIMIT = 600  # The first test also compiles the backend.
TIMEOUT = timedelta(seconds=120)

context = multiprocessing.get_context("forkserver")
context.set_forkserver_preload(["pytest", "torch", "torch._dynamo"])


@dataclass
class Job:
    rank: int
    size: int
    folder: Path

    @functools.cached_property
    def store(self):
        store = dist.FileStore(str(self.folder / "store"), -1)
        store.set_timeout(timedelta(seconds=LIMIT))
        return store

    def start(self, backend="unisono", timeout=TIMEOUT, **options):
        dist.init_process_group(
            backend, store=self.store, rank=self.rank, world_size=self.size, timeout=timeout, **options
        )

    def meet(self, name, ranks=None):
        """A barrier that does without the backend."""
        self.store.set(f"{name}/{self.rank}", "")
        self.store.wait([f"{name}/{rank}" for rank in ranks or range(self.size)])

    def die(self):
        (self.folder / f"killed {self.rank}").touch()
        os.kill(os.getpid(), signal.SIGKILL)


def backend_of(group=None):
    return (group or dist.group.WORLD)._get_backend(torch.device("cpu"))


def total(value, group=None):
    data = torch.tensor([value])
    dist.all_reduce(data, group=group)
    return data.item()


def run_rank(module, name, job, starts, arguments):
    faulthandler.dump_traceback_later(LIMIT, exit=True)
    os.environ.update(GLOO_SOCKET_IFNAME="lo", TORCH_FR_DUMP_TEMP_FILE=str(job.folder / "flight_"))
    torch.set_num_threads(1)
    if starts:
        job.start()
    getattr(importlib.import_module(module), name).body(job, **arguments)
    if dist.is_initialized():
        dist.destroy_process_group()


def on_ranks(size, starts=True):
    """The body gets a `Job`, and the test's parameters. With `starts`, the default group is there already."""

    def decorate(body):
        def test(**arguments):
            with tempfile.TemporaryDirectory() as folder:
                jobs = [Job(rank, size, Path(folder)) for rank in range(size)]
                run_jobs(jobs, lambda job: (body.__module__, body.__name__, job, starts, arguments))

        signature = inspect.signature(body)
        test.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
        test.__name__, test.body = body.__name__, body
        return test

    return decorate


def run_jobs(jobs, arguments_for):
    running = {}
    try:
        for job in jobs:
            process = context.Process(target=run_rank, args=arguments_for(job))
            process.start()
            running[process.sentinel] = process, job
        while running:
            for sentinel in multiprocessing.connection.wait(running):
                process, job = running.pop(sentinel)
                process.join()
                expected = -signal.SIGKILL if (job.folder / f"killed {job.rank}").exists() else 0
                assert process.exitcode == expected, f"rank {job.rank}"
    finally:
        for process, _ in running.values():
            process.kill()
            process.join()
