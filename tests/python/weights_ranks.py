"""What each of four ranks runs for test_weights.py."""

import gc
import weakref

import numpy as np
import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, distribute_tensor
from torch.distributed.tensor import Shard as Cut
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

import unisono
from unisono import Shard


def strided_arrays_of_two_libraries(world):
    whole = np.random.default_rng(0).standard_normal((10, 12), dtype=np.float32)
    rows = [0, 1, 1, 6, 10]
    own = np.asfortranarray(whole[rows[world.rank] : rows[world.rank + 1]])
    own.flags.writeable = False
    fused = torch.zeros(6, 10, dtype=torch.bfloat16, requires_grad=True)
    backwards, bits, step = np.zeros((10, 12), np.float32), np.zeros((10, 12), np.uint16), np.zeros((), np.int64)
    want = {
        "w": [
            Shard(fused[:3].T, (10, 12), (0, 3 * world.rank)),
            Shard(fused[3:].T, (10, 12), (0, 0)),
            Shard(backwards[::-1]),
            Shard(unisono.View(bits, "bfloat16")),
        ],
        "step": Shard(step),
    }
    world.reshard({"w": Shard(own, whole.shape, (rows[world.rank], 0)), "step": Shard(torch.tensor(7))}, want).run()
    rounded = torch.from_numpy(whole).bfloat16()
    assert torch.equal(fused, torch.cat([rounded[:, 3 * world.rank :][:, :3], rounded[:, :3]], 1).T)
    assert np.array_equal(backwards[::-1], whole)
    assert np.array_equal(bits, rounded.view(torch.uint16).numpy())
    assert step == 7


def a_plan_keeps_its_arrays_and_sends_changes(world):
    weights = np.ones(100000, np.float16) if world.rank == 0 else np.zeros(100000, np.float16)
    shards = {"w": Shard(weights)}
    plan = world.reshard(shards, {}) if world.rank == 0 else world.reshard({}, shards)
    alive = weakref.ref(weights)
    del weights, shards
    gc.collect()
    plan.run(changes_only=True)
    whole = plan.sent_bytes
    if world.rank == 0:
        alive()[::50] = 2
    plan.run(changes_only=True)
    assert alive().sum(dtype=int) == 102000
    assert world.rank != 0 or 0 < plan.sent_bytes < whole / 20


def bad_shards_are_refused_by_name(world):
    array, frozen = np.zeros((2, 2)), np.zeros((2, 2))
    frozen.flags.writeable = False
    for shard, message in [
        (Shard(array), "no rank has"),
        (Shard(array, (2, 2), (1, 0)), "along axis 0"),
        (Shard(array, (4,)), "dimensions"),
        (Shard(array, (4, 4), (-1, 0)), "out of range"),
        (Shard(array, (4, 4.5)), "integers"),
        (Shard(frozen), "read-only"),
        (Shard(None), "not an array"),
        (Shard(torch.zeros(1).expand(3)), "stride of 0"),
        (array, "shards_of"),
    ]:
        with pytest.raises(unisono.ArgumentError, match=f"(?=.*head.bias).*{message}"):
            world.reshard({}, {"head.bias": shard})
    closed = world.duplicate()
    plan = closed.reshard({}, {})
    with pytest.raises(unisono.ArgumentError, match="not a stream"):
        plan.run(stream="default")
    closed.close()
    with pytest.raises(unisono.ArgumentError, match="closed"):
        plan.run()


def dtensors_of_every_placement(world):
    square, pair = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor")), DeviceMesh("cpu", [3, 1])
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(5, 14), nn.Linear(14, 3))
    truth = {name: value.clone() for name, value in model.state_dict().items()}
    parallelize_module(model, square["tensor"], {"0": ColwiseParallel(), "1": RowwiseParallel()})
    have = unisono.shards_of(fully_shard(model, mesh=square["data"]).state_dict())
    for mesh, placements in [
        (square, [Cut(0), Cut(0)]),
        (square, [Replicate(), Cut(-1)]),
        (square, [Cut(-1), Cut(0)]),
        (pair, [Cut(0)]),
    ]:

        def spread(value, mesh=mesh, placements=placements):
            return distribute_tensor(value, mesh, placements, src_data_rank=None)

        want = {name: spread(torch.zeros_like(value)) for name, value in truth.items()}
        world.reshard(have, unisono.shards_of(want)).run()
        for name, value in truth.items():
            assert torch.equal(want[name].to_local(), spread(value).to_local()), (name, placements)
    with pytest.raises(unisono.ArgumentError, match="'sum' is placed as"):
        unisono.shards_of({"sum": DTensor.from_local(torch.ones(2), square["data"], [Partial()])})


def windows_on_shared_and_ordinary_arrays(world):
    ahead, behind = (world.rank + 1) % world.size, (world.rank - 1) % world.size
    for array, is_shared in [(unisono.zeros(6, torch.float32), True), (np.zeros((2, 3), np.float32), False)]:
        with world.window(array) as window:
            window.put(np.full(2, world.rank + 1, np.float32), ahead, 3)
            window.signal(ahead)
            window.wait(behind)
            assert array.reshape(-1).tolist() == [0, 0, 0, behind + 1, behind + 1, 0]
            out = torch.empty(3)
            window.get(out, ahead, 2)
            assert out.tolist() == [0, world.rank + 1, world.rank + 1]
            assert window.size(ahead) == 6
            if is_shared:
                assert np.frombuffer(window.map(ahead), np.float32)[3] == world.rank + 1
            else:
                assert window.map(ahead) is None
            for data, offset in [(out, 4), (out, -1), (out.double(), 0)]:
                with pytest.raises(unisono.ArgumentError, match="window"):
                    window.put(data, ahead, offset)
            with pytest.raises(unisono.ArgumentError, match="not a stream"):
                window.signal(ahead, stream="default")
            world.barrier()
        with pytest.raises(unisono.ArgumentError, match="closed"):
            window.signal(ahead)


dist.init_process_group("gloo")
world = unisono.init()
for check in [
    strided_arrays_of_two_libraries,
    a_plan_keeps_its_arrays_and_sends_changes,
    bad_shards_are_refused_by_name,
    dtensors_of_every_placement,
    windows_on_shared_and_ordinary_arrays,
]:
    check(world)
left_open = world.window(bytearray(8))
dist.destroy_process_group()
print("passed\n", end="")
