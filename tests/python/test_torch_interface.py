"""The rest of PyTorch's backend interface, and the all-reduce that skips it."""

import os
import pickle
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch_ranks import backend_of, on_ranks, total

import _unisono_autoload

CPU = torch.device("cpu")


@on_ranks(2)
def test_the_profiler_shows_calls_and_their_shapes(job):
    with torch.autograd.profiler.profile(record_shapes=True) as profile:
        dist.all_reduce(torch.ones(2, 3))
        dist.all_gather([torch.ones(4), torch.ones(4)], torch.ones(4), async_op=True).wait()
        (dist.send if job.rank == 0 else dist.recv)(torch.ones(5), 1 - job.rank)
        dist.barrier()
    events = [(each.name, each.input_shapes) for each in profile.function_events if each.name.startswith("unisono:")]
    assert sorted(events) == [
        ("unisono:all_gather", [[4]]),
        ("unisono:all_reduce", [[2, 3]]),
        ("unisono:barrier", []),
        ("unisono:send" if job.rank == 0 else "unisono:recv", [[5]]),
    ]


@pytest.mark.skipif(torch.__version__ < "2.16", reason="only PyTorch's own backends can record")
@on_ranks(2)
def test_the_flight_recorder_shows_which_call_is_stuck(job):
    total(1)
    dist.broadcast(torch.ones(2), 0, async_op=True).wait()
    job.meet("finished")
    if job.rank == 0:
        work = dist.all_reduce(torch.ones(3), async_op=True)
        entries = pickle.loads(torch._C._distributed_c10d._dump_fr_trace(backend="unisono"))["entries"]
        assert [(each["profiling_name"], each["state"]) for each in entries] == [
            ("unisono:all_reduce", "completed"),
            ("unisono:broadcast", "completed"),
            ("unisono:all_reduce", "scheduled"),
        ]
    job.meet("dumped")
    if job.rank == 1:
        job.die()
    with pytest.raises(dist.DistBackendError):
        work.wait()
    assert len(pickle.loads((job.folder / "flight_0").read_bytes())["entries"]) == 3


@on_ranks(3)
def test_a_group_splits(job):
    ranks = [1] if job.rank == 1 else [0, 2]
    part = dist.group.WORLD.split_group(ranks, group_name=f"part {ranks}")
    assert (part.rank(), part.size()) == (ranks.index(job.rank), len(ranks))
    assert total(job.rank + 1, part) == sum(ranks) + len(ranks)
    assert backend_of(part).options.global_ranks_in_group == ranks


def is_shared(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        span, rights = line.split()[:2]
        start, end = (int(each, 16) for each in span.split("-"))
        if start <= tensor.data_ptr() < end:
            return rights.endswith("s")


@on_ranks(2)
def test_the_allocator_gives_shared_memory_and_reuses_it(job):
    backend = backend_of()
    assert backend.supports_tensor_alloc(CPU)
    data = backend.allocate_tensor(1 << 18, dtype=torch.float32, device=CPU).fill_(job.rank + 1)
    dist.all_reduce(data)
    assert is_shared(data) and data.unique().tolist() == [3]
    assert backend.memory_stats() == {"allocated": 1 << 20, "cached": 0, "gpu": 0, "suspended": 0}
    address = data.data_ptr()
    del data
    assert backend.memory_stats() == {"allocated": 0, "cached": 1 << 20, "gpu": 0, "suspended": 0}
    assert backend.allocate_tensor(1 << 20, dtype=torch.uint8, device=CPU).data_ptr() == address
    assert backend.allocate_tensor(0, dtype=torch.uint8, device=CPU).numel() == 0
    for size in range(500_000, 500_020):
        backend.allocate_tensor(size, dtype=torch.uint8, device=CPU)
    assert backend.memory_stats()["cached"] <= 3 << 20


@on_ranks(2)
def test_ddp_and_fsdp2_take_their_buffers_from_the_allocator(job):
    from torch.distributed.fsdp import fully_shard

    os.environ["DDP_DISABLE_COMM_MEM"] = "0"
    layer = torch.nn.Linear(8, 2, bias=False)
    model = torch.nn.parallel.DistributedDataParallel(layer, gradient_as_bucket_view=True)
    model(torch.full((8,), 2.0 * job.rank)).sum().backward()
    assert is_shared(layer.weight.grad) and layer.weight.grad.unique().tolist() == [1]

    mesh = dist.device_mesh.init_device_mesh("cpu", (2,))
    sharded = fully_shard(torch.nn.Linear(8, 2, bias=False), mesh=mesh)
    sharded.set_allocate_memory_from_process_group_for_comm(True)
    sharded(torch.full((8,), 2.0 * job.rank)).sum().backward()
    gradient = sharded.weight.grad.to_local()
    assert is_shared(gradient) and gradient.unique().tolist() == [1]


@on_ranks(2)
def test_a_suspended_group_holds_no_memory_until_it_resumes(job):
    def mappings():
        return Path("/proc/self/maps").read_text().count("memfd:")

    backend, before = backend_of(), mappings()
    if job.rank == 0:
        work = dist.irecv(torch.ones(1), 1)
        with pytest.raises(RuntimeError, match="messages are in flight"):
            backend.suspend()
    job.meet("refused")
    work.wait() if job.rank == 0 else dist.send(torch.ones(1), 0)
    for _ in range(3):
        backend.suspend()
        backend.suspend()
        assert backend.memory_stats()["suspended"] == 1 and mappings() == 0 < before
        with pytest.raises(dist.DistBackendError, match="resume"):
            total(1)
        backend.resume()
        backend.resume()
        assert total(1) == 2


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
@on_ranks(2, starts=False)
def test_a_suspended_group_that_replaces_nccl_gives_its_gpu_memory_back(job, device):
    os.environ.update(UNISONO_TORCH_REPLACE="nccl", NCCL_HOSTID=str(job.rank), NCCL_SOCKET_IFNAME="lo")
    _unisono_autoload.register()
    job.start("nccl")
    backend = dist.group.WORLD._get_backend(torch.device(device))
    data = backend.allocate_tensor(1 << 22, dtype=torch.float32, device=torch.device(device, 0)).fill_(1)

    def sum_and_measure():
        dist.reduce_scatter_tensor(data[: 1 << 21].clone(), data)
        dist.all_reduce(data)
        torch.cuda.synchronize()
        return backend.memory_stats()["gpu"]

    held = sum_and_measure()
    job.meet("summed")
    free = torch.cuda.mem_get_info()[0]
    backend.suspend()
    job.meet("suspended")
    assert backend.memory_stats()["gpu"] == 0 and torch.cuda.mem_get_info()[0] - free > held
    backend.resume()
    assert sum_and_measure() == held and data.unique().tolist() == [4]


@on_ranks(2)
def test_the_direct_all_reduce(job):
    name, direct = dist.group.WORLD.group_name, torch.ops.unisono
    data = torch.full((3, 2), job.rank + 1.0, dtype=torch.bfloat16)
    results = [direct.all_reduce(data.t(), op, name) for op in ("sum", "AVG", "product", "min", "max")]
    assert [each.unique().item() for each in results] == [3, 1.5, 2, 1, 2] and results[0].shape == (2, 3)
    earlier = dist.all_reduce(data, async_op=True)
    direct.all_reduce_(data, "sum", name)
    direct.all_reduce_(data[:, 0], "sum", name)
    assert earlier.is_completed() and data.tolist() == [[12, 6]] * 3
    assert direct.all_reduce(torch.ones(1), "sum", dist.new_group(backend="gloo").group_name) == 2
    with pytest.raises(ValueError, match="must be sum"):
        direct.all_reduce(data, "mean", name)
    with pytest.raises(ValueError, match="no gradient"):
        direct.all_reduce(torch.ones(1, requires_grad=True), "sum", name)

    @torch.compile(backend="aot_eager", fullgraph=True, dynamic=True)
    def layer(x):
        y = direct.all_reduce(x * 2, "sum", name) + 1
        direct.all_reduce_(y, "sum", name)
        return y + 1

    for length in (4, 9):
        assert layer(torch.ones(length)).tolist() == [11] * length


@pytest.mark.skipif(not hasattr(dist.ProcessGroup, "new_window"), reason="this PyTorch has no windows")
@on_ranks(2)
def test_a_window_takes_puts_and_signals(job):
    peer = 1 - job.rank
    assert dist.group.WORLD.supports_window
    shared = backend_of().allocate_tensor(6, dtype=torch.int16, device=CPU).zero_().view(2, 3)
    window = dist.group.WORLD.new_window()
    for inbox in shared, torch.zeros(2, 3, dtype=torch.int16):
        window.tensor_register(inbox)
        window.put(torch.full((4,), job.rank + 1, dtype=torch.int16)[::2], peer, 2, False).wait()
        window.signal(peer, True).wait()
        window.wait_signal(peer, False).wait()
        assert inbox.tolist() == [[0, 0, peer + 1], [peer + 1, 0, 0]]
        if inbox is shared:
            assert window.map_remote_tensor(peer)[1, 0] == job.rank + 1
        else:
            with pytest.raises(RuntimeError, match="cannot be mapped"):
                window.map_remote_tensor(peer)
        for data, offset in [(inbox, 1), (inbox, -1), (torch.zeros(1), 0)]:
            with pytest.raises(ValueError, match="window"):
                window.put(data, peer, offset, False)
        window.tensor_deregister()
    window = dist.group.WORLD.new_window(shared)
    job.meet("opened")
    if job.rank == 1:
        job.die()
    with pytest.raises(dist.DistBackendError, match="rank 1 .* died"):
        window.wait_signal(1, False)
