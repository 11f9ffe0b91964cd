"""Every call of torch.distributed, on three ranks. Starting PyTorch is slow, so one job runs them all."""

import copy
import sys
import time
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from train import pick_device

DEVICE = pick_device(sys.argv[1])
dist.init_process_group("unisono", timeout=timedelta(seconds=60), device_id=DEVICE if DEVICE.type == "cuda" else None)
RANK, SIZE = dist.get_rank(), dist.get_world_size()
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def tensor(values, dtype=torch.float32):
    return torch.tensor(values, dtype=dtype, device=DEVICE)


def listed(tensors):
    return [each.tolist() for each in tensors]


def expect_error(kind, message, action):
    try:
        action()
    except kind as error:
        assert message in str(error), error
    else:
        raise AssertionError(f"nothing raised {message!r}")


def check_operators():
    op = dist.ReduceOp
    for reduction, expected in [
        (op.SUM, 21),
        (op.AVG, 7),
        (op.PRODUCT, 336),
        (op.MIN, 6),
        (op.MAX, 8),
        (op.BAND, 0),
        (op.BOR, 15),
        (op.BXOR, 9),
    ]:
        data = tensor([6 + RANK], torch.int64)
        dist.all_reduce(data, reduction)
        assert data.item() == expected, reduction
    for factor in (0.5, tensor([0.5])):
        data = tensor([RANK])
        dist.all_reduce(data, dist._make_nccl_premul_sum(factor))
        assert data.item() == 1.5


def check_rooted_calls():
    data = tensor([RANK + 1])
    dist.reduce(data, dst=1)
    dist.broadcast(data, src=1)
    parts = [tensor([0]) for _ in range(SIZE)] if RANK == 2 else None
    dist.gather(data + RANK, parts, dst=2)
    dist.scatter(data, parts and parts[::-1], src=2)
    assert data.item() == 8 - RANK
    if hasattr(dist, "gather_single"):
        whole = tensor([0] * SIZE)
        dist.gather_single(data, whole if RANK == 0 else None, dst=0)
        assert RANK != 0 or whole.tolist() == [8, 7, 6]


def check_lists_and_single_tensors():
    for lengths in ([2, 2, 2], [0, 3, 1]):
        parts = [tensor([9] * length) for length in lengths]
        dist.all_gather(parts, tensor([RANK] * lengths[RANK]))
        assert listed(parts) == [[rank] * length for rank, length in enumerate(lengths)]
        own = tensor([9] * lengths[RANK])
        dist.reduce_scatter(own, parts)
        assert own.tolist() == [SIZE * RANK] * lengths[RANK]
        received = [tensor([9] * lengths[RANK]) for _ in range(SIZE)]
        dist.all_to_all(received, [part + 10 * RANK for part in parts])
        assert listed(received) == [[RANK + 10 * rank] * lengths[RANK] for rank in range(SIZE)]
        flat = tensor([9] * lengths[RANK] * SIZE)
        dist.all_to_all_single(flat, torch.cat(parts) + 10 * RANK, [lengths[RANK]] * SIZE, lengths)
        assert torch.equal(flat, torch.cat(received))
    whole, own = tensor([0] * SIZE), tensor([RANK])
    dist.all_gather_into_tensor(whole, own)
    dist.all_to_all_single(whole, whole.clone())
    assert whole.tolist() == [RANK] * SIZE
    dist.reduce_scatter_tensor(whole[RANK : RANK + 1], whole)
    assert whole[RANK] == 3


def check_coalesced_calls():
    pair = [tensor([1]), tensor([2, 3])]
    dist.all_reduce_coalesced(pair)
    with dist._coalescing_manager(device=DEVICE, async_ops=True) as manager:
        for each in pair:
            dist.all_reduce(each)
    manager.wait()
    assert listed(pair) == [[9], [18, 27]]
    wholes = [each.repeat(SIZE) * 0 for each in pair]
    with dist._coalescing_manager():
        for whole, each in zip(wholes, pair, strict=True):
            dist.all_gather_into_tensor(whole, each)
    with dist._coalescing_manager():
        for whole, each in zip(wholes, pair, strict=True):
            dist.reduce_scatter_tensor(each, whole)
    rows = [[each * 0 for each in pair] for _ in range(SIZE)]
    dist.all_gather_coalesced(rows, [each + RANK for each in pair])
    assert listed(rows[2]) == [[29], [56, 83]]


def check_objects():
    everyone = [None] * SIZE
    dist.all_gather_object(everyone, "x" * RANK)
    assert everyone == ["", "x", "xx"]
    box = [{"from": RANK}]
    dist.broadcast_object_list(box, src=2)
    dist.gather_object([RANK, box[0]], everyone if RANK == 0 else None)
    dist.scatter_object_list(box, everyone[::-1])
    assert box == [[2 - RANK, {"from": 2}]]
    if RANK == 0:
        dist.send_object_list(["hello"], dst=1)
    elif RANK == 1:
        dist.recv_object_list(box, src=0)
        assert box == ["hello"]


def check_messages():
    out, arrived = torch.full((300_000,), float(RANK), device=DEVICE), torch.zeros(300_000, device=DEVICE)
    for work in [dist.irecv(arrived, PREVIOUS, tag=4), dist.isend(out, NEXT, tag=4)]:
        work.wait()
    assert arrived.unique().tolist() == [PREVIOUS]
    for work in dist.batch_isend_irecv([dist.P2POp(dist.isend, out, PREVIOUS), dist.P2POp(dist.irecv, arrived, NEXT)]):
        work.wait()
    assert arrived.unique().tolist() == [NEXT]


def check_async_work_and_futures():
    data = [torch.ones(100_000, device=DEVICE) * index for index in range(8)]
    works = [dist.all_reduce(each, async_op=True) for each in data]
    assert works[3].get_future().then(lambda done: done.value()[0] + 1).wait()[0] == 10
    works[5].wait(timedelta(seconds=30))
    assert works[5].is_completed() and data[5][0] == 15
    again = works[7].get_future().then(lambda _: dist.all_reduce(data[7], async_op=True).get_future().wait())
    assert again.wait()[0][0] == 63
    dist.barrier(async_op=True).wait()


def check_odd_tensors():
    matrix = torch.ones(4, 6, device=DEVICE)
    dist.all_reduce(matrix[:, ::2].t(), async_op=True).wait()
    assert matrix[3].tolist() == [3, 1] * 3
    dist.all_reduce(tensor([]))
    flags = tensor([RANK == 1, False], torch.bool)
    dist.all_reduce(flags)
    assert flags.tolist() == [True, False]
    parameter = torch.nn.Parameter(torch.full((2, 2), float(RANK), device=DEVICE).t())
    dist.broadcast(parameter, src=2)
    assert parameter.unique().tolist() == [2]
    foreign = tensor([RANK]).to(torch.float8_e4m3fnuz)
    dist.broadcast(foreign, src=1)
    assert foreign.float().item() == 1
    expect_error(TypeError, "cannot reduce", lambda: dist.all_reduce(foreign))
    expect_error(ValueError, "needs 3", lambda: dist.all_gather_into_tensor(tensor([0, 0]), tensor([0])))


def check_groups_meshes_and_functional_calls():
    pair = dist.new_group([0, 2])
    data = tensor([RANK + 1])
    if RANK != 1:
        dist.all_reduce(data, group=pair)
    options = dist.group.WORLD._get_backend(DEVICE).options
    copied = copy.deepcopy(options)
    copied._timeout = timedelta(seconds=1)
    assert (copy.deepcopy(copied).backend, options._timeout) == ("unisono", timedelta(seconds=60))
    mesh = init_device_mesh(DEVICE.type, (1, SIZE), mesh_dim_names=("outer", "inner"))
    assert functional.all_gather_tensor(data, 0, mesh["inner"]).tolist() == [4, 2, 4]
    assert functional.all_reduce(data, "sum", mesh["inner"]).item() == 10
    assert functional.reduce_scatter_tensor(data.repeat(SIZE), "max", 0, mesh["inner"]).item() == 4
    assert functional.all_reduce(data, "sum", mesh["outer"]).item() == data.item()


def check_gpu_calls_follow_the_current_stream():
    if DEVICE.type != "cuda":
        return
    data = torch.zeros(1000, device=DEVICE)
    dist.all_reduce(data)
    for is_async in (False, True):
        with torch.cuda.stream(torch.cuda.Stream()):
            data.fill_(0)
            torch.cuda._sleep(10**9)
            data.fill_(1)
            work = dist.all_reduce(data, async_op=is_async)
            if work:
                work.wait()
            assert not torch.cuda.current_stream().query()
            assert data.sum().item() == 3000
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(data)
    graph.replay()
    graph.replay()
    assert data[0] == 27


def check_timeouts_name_the_missing_rank():
    dist.monitored_barrier(timeout=timedelta(seconds=30))
    watched, impatient, hurried = dist.new_group(), dist.new_group(timeout=timedelta(seconds=2)), dist.new_group()
    hurried._get_backend(torch.device("cpu")).options._timeout = timedelta(seconds=0.1)
    if RANK == 1:
        time.sleep(3)
    else:
        missing = "rank 1: is alive, but has not made this call"
        expect_error(dist.DistBackendError, missing, lambda: dist.monitored_barrier(watched, timedelta(seconds=0.1)))
        expect_error(dist.DistBackendError, missing, lambda: dist.all_reduce(torch.ones(1), group=impatient))
        started = time.monotonic()
        expect_error(dist.DistBackendError, missing, lambda: dist.all_reduce(torch.ones(1), group=hurried))
        assert time.monotonic() - started < 30, "the group kept its first timeout"
    dist.barrier()


def check_a_receive_times_out_only_once_it_is_awaited():
    patient, through_future = (dist.new_group(timeout=timedelta(seconds=2)) for _ in range(2))
    arrived = torch.zeros(1)
    work = dist.irecv(arrived, PREVIOUS, group=patient)
    time.sleep(2.5)
    dist.send(torch.ones(1), NEXT, group=patient)
    work.wait()
    assert arrived.item() == 1
    if RANK == 0:
        future = dist.irecv(arrived, PREVIOUS, group=through_future).get_future()
        expect_error(RuntimeError, "has not made the matching call", future.wait)
    dist.barrier()


for name, check in list(globals().items()):
    if name.startswith("check_"):
        check()
        if RANK == 0:
            print(name, flush=True)
dist.destroy_process_group()
