"""One rank of the training jobs that healing.py compares with examples/heal.py. It prints each step as that does."""

import os
import sys
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import nn

TIMEOUT = timedelta(seconds=10)


def make_model() -> tuple[Any, Any]:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(16, 256), nn.GELU(), nn.Linear(256, 256), nn.GELU(), nn.Linear(256, 1))
    return model, torch.optim.AdamW(model.parameters())


def run_backward(model: Any) -> None:
    inputs = torch.randn(96, 16)
    nn.functional.mse_loss(model(inputs), inputs.sin().sum(dim=1, keepdim=True)).backward()


def report(step: int, ranks: int) -> None:
    sys.stdout.write(f"step {step}, {ranks} ranks, pids {os.getpid()}\n")
    sys.stdout.flush()


def train_with_restarts(checkpoint: Path, steps: int) -> None:
    """A checkpoint of every step, so that a restart repeats none."""
    model, optimizer = make_model()
    store, rank, size = next(dist.rendezvous("env://"))
    store = dist.PrefixStore(os.environ["TORCHELASTIC_RESTART_COUNT"], store)
    dist.init_process_group("gloo", store=store, rank=rank, world_size=size)
    first = 0
    if checkpoint.exists():
        first, weights, moments = torch.load(checkpoint)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    parallel = nn.parallel.DistributedDataParallel(model)
    for step in range(first + 1, steps):
        optimizer.zero_grad()
        run_backward(parallel)
        optimizer.step()
        report(step, size)
        if rank == 0:
            torch.save((step, model.state_dict(), optimizer.state_dict()), checkpoint.with_suffix(".part"))
            checkpoint.with_suffix(".part").replace(checkpoint)


def train_with_torchft(backend: str, steps: int) -> None:
    import torchft

    from unisono.torchft import ProcessGroupUnisono

    model, optimizer = make_model()

    def load(state: dict[str, Any]) -> None:
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])

    store = dist.TCPStore("127.0.0.1", 0, is_master=True, wait_for_workers=False)
    manager = torchft.Manager(
        pg=ProcessGroupUnisono(TIMEOUT) if backend == "unisono" else torchft.ProcessGroupGloo(TIMEOUT),
        load_state_dict=load,
        state_dict=lambda: {"model": model.state_dict(), "optimizer": optimizer.state_dict()},
        min_replica_size=2,
        replica_id=str(os.getpid()),
        rank=0,
        world_size=1,
        store_addr="127.0.0.1",
        store_port=store.port,
        hostname="127.0.0.1",
        timeout=TIMEOUT,
        heartbeat_interval=timedelta(milliseconds=20),
    )
    parallel = torchft.DistributedDataParallel(manager, model)
    managed = torchft.Optimizer(manager, optimizer)
    for _ in range(steps):
        before = manager.current_step()
        managed.zero_grad()
        run_backward(parallel)
        managed.step()
        if manager.current_step() > before:
            report(manager.current_step(), manager.num_participants())


if __name__ == "__main__":
    way, detail, most_steps = sys.argv[1:]
    if way == "torchft":
        train_with_torchft(detail, int(most_steps))
    else:
        train_with_restarts(Path(detail), int(most_steps))
