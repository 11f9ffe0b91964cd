"""Prints the losses of each way to train, as JSON. Arguments: the device, the backend, and the ways."""

import json
import sys

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from train import make_model, next_loss, pick_device, shard, train

DEVICE = pick_device(sys.argv[1])
BACKEND = sys.argv[2]
STEPS = 8


def ddp():
    return list(
        train(
            torch.nn.parallel.DistributedDataParallel(make_model(DEVICE), bucket_cap_mb=0.1),
            DEVICE,
            STEPS,
            dist.get_rank(),
        )
    )


def fsdp2():
    return list(train(shard(make_model(DEVICE), DEVICE), DEVICE, STEPS, dist.get_rank()))


def tensor_parallel():
    model = make_model(DEVICE)
    mesh = init_device_mesh(DEVICE.type, (dist.get_world_size(),))
    for block in model[1:-1]:
        columns = {name: ColwiseParallel() for name in ("query", "key", "value", "up")}
        parallelize_module(block, mesh, columns | {"mix": RowwiseParallel(), "down": RowwiseParallel()})
    return list(train(model, DEVICE, STEPS, 0))


def zero(stage):
    import deepspeed

    deepspeed.init_distributed(dist_backend=BACKEND)
    model = make_model(DEVICE)
    settings = {"stage": stage, "reduce_bucket_size": 20_000, "stage3_param_persistence_threshold": 0}
    configuration = {"train_micro_batch_size_per_gpu": 8, "zero_optimization": settings}
    optimizer = torch.optim.Adam(model.parameters(), lr=3e-3)
    engine, *_ = deepspeed.initialize(model=model, optimizer=optimizer, config=configuration)
    random = torch.Generator().manual_seed(dist.get_rank())
    losses = []
    for _ in range(STEPS):
        loss = next_loss(engine, DEVICE, random)
        engine.backward(loss)
        engine.step()
        losses.append(loss.item())
    return losses


WAYS = {
    "ddp": ddp,
    "fsdp2": fsdp2,
    "tensor_parallel": tensor_parallel,
    "zero2": lambda: zero(2),
    "zero3": lambda: zero(3),
}

if not sys.argv[3].startswith("zero"):
    dist.init_process_group(BACKEND)
results = {way: WAYS[way]() for way in sys.argv[3:]}
assert dist.get_backend() == BACKEND
if dist.get_rank() == 0:
    print("losses:", json.dumps(results), flush=True)
dist.barrier()
dist.destroy_process_group()
