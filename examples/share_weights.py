"""An FSDP2 trainer hands its weights to tensor-parallel workers after every few steps, as RL post-training does.

torchrun --nproc-per-node 4 share_weights.py [--device cuda]

The first half of the ranks train in float32, and the others serve in bfloat16. They may all share one GPU.
"""

import argparse
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from train import VOCABULARY, make_model, next_loss, pick_device, train

import unisono


def make_trainer(mesh: DeviceMesh) -> nn.Module:
    model = make_model(torch.device(mesh.device_type))
    for part in [*model[1:-1], model]:
        fully_shard(part, mesh=mesh)
    return model


def make_worker(mesh: DeviceMesh, checkpoint: dict[str, torch.Tensor] | None = None) -> nn.Module:
    model = make_model(torch.device(mesh.device_type)).to(torch.bfloat16).requires_grad_(False)
    if checkpoint:
        model.load_state_dict(checkpoint)
    by_columns = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
    by_rows = {name: RowwiseParallel() for name in ("mix", "down")}
    for block in model[1:-1]:
        parallelize_module(block, mesh, {**by_columns, **by_rows})
    return model


def fetch_checkpoint(trainer: nn.Module | None) -> dict[str, torch.Tensor]:
    """The slow way, only to check against: gathers every whole tensor, and sends all of them to every rank."""
    box: list[Any] = [{name: value.full_tensor() for name, value in trainer.state_dict().items()} if trainer else None]
    dist.broadcast_object_list(box, src=0)
    return dict(box[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    device = pick_device(parser.parse_args().device)
    dist.init_process_group(backend="unisono")
    with unisono.init() as world:
        half = world.size // 2
        trainers, workers = DeviceMesh(device.type, range(half)), DeviceMesh(device.type, range(half, world.size))
        trains = world.rank < half
        model = make_trainer(trainers) if trains else make_worker(workers)

        shards = unisono.shards_of(model.state_dict())
        plan = world.reshard(have=shards if trains else {}, want={} if trains else shards)

        for update in range(3):
            if trains:
                list(train(model, device, steps=10, seed=update * half + world.rank))
            plan.run(changes_only=True)

            checkpoint = fetch_checkpoint(model if trains else None)
            if not trains:
                prompt = torch.arange(VOCABULARY, device=device).view(8, -1)
                assert torch.equal(model(prompt), make_worker(workers, checkpoint)(prompt))
                loss = next_loss(model, device, torch.Generator().manual_seed(99)).item()
                if world.rank == half:
                    print(f"update {update}: the workers have loss {loss:.4f}, and the logits of a fresh copy")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
