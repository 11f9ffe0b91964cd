"""What programs written for Gloo expect of calls: threads, exceptions, callbacks, sparse tensors and timeouts."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook
from torch_ranks import backend_of, on_ranks, total


@on_ranks(2)
def test_threads_make_batches_beside_collectives(job):
    peer = 1 - job.rank

    def exchange(tag):
        for step in range(100):
            sent, arrived = torch.full((5000,), 1000 * tag + step + job.rank), torch.full((5000,), -1)
            batch = [dist.P2POp(dist.isend, sent, peer, tag=tag), dist.P2POp(dist.irecv, arrived, peer, tag=tag)]
            for work in dist.batch_isend_irecv(batch):
                work.wait()
            assert arrived.unique().tolist() == [1000 * tag + step + peer]

    with ThreadPoolExecutor() as pool:
        threads = [pool.submit(exchange, tag) for tag in (1, 2)]
        assert [total(step) for step in range(100)] == list(range(0, 200, 2))
        for thread in threads:
            thread.result()


@on_ranks(2)
def test_an_exception_ends_a_batch(job):
    peer = 1 - job.rank
    sent = dist.P2POp(dist.isend, torch.ones(1), peer)
    for bad in [
        dist.P2POp(dist.isend, torch.ones(2).to_sparse(), peer),
        dist.P2POp(dist.irecv, torch.ones(1), peer, tag=-1),
    ]:
        with pytest.raises((NotImplementedError, ValueError)):
            dist.batch_isend_irecv([sent, bad])
        assert total(1) == 2
    for device in (None, torch.device("cpu")):
        with pytest.raises(ZeroDivisionError), dist._coalescing_manager(device=device):
            dist.all_reduce(torch.ones(3))
            raise ZeroDivisionError
        assert total(1) == 2
    arrived = torch.zeros(1)
    dist.send(torch.tensor([7.0]), peer)
    dist.recv(arrived, peer)
    assert arrived.item() == 7, "a part of a refused batch was sent"


@on_ranks(2)
def test_power_sgd_keeps_replicas_equal(job):
    torch.manual_seed(0)
    layers = torch.nn.Sequential(*(torch.nn.Linear(64, 64) for _ in range(8)))
    model = torch.nn.parallel.DistributedDataParallel(layers, bucket_cap_mb=0.01)
    model.register_comm_hook(powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(job.rank)
    for _ in range(30):
        optimizer.zero_grad()
        model(torch.randn(4, 64)).square().mean().backward()
        optimizer.step()
    own = torch.nn.utils.parameters_to_vector(model.parameters()).detach()
    first = own.clone()
    dist.broadcast(first, 0)
    assert torch.equal(own, first)


@pytest.mark.parametrize("attached", ["at once", "after the last call"])
@on_ranks(2)
def test_calls_in_callbacks_have_one_order_on_all_ranks(job, attached):
    luck = random.Random(job.rank)

    def dawdle():
        time.sleep(luck.choice([0, 0, 0.001]))

    def then_reduce(future, value):
        dawdle()
        return future.then(lambda _: dawdle() or total(value))

    for _ in range(30):
        data, futures = [torch.tensor([index]) for index in range(4)], []
        for index, each in enumerate(data):
            dawdle()
            future = dist.all_reduce(each, async_op=True).get_future()
            futures.append(then_reduce(future, 10 + index) if attached == "at once" else future)
        if attached != "at once":
            futures = [then_reduce(future, 10 + index) for index, future in enumerate(futures)]
        assert total(100) == 200
        assert torch.futures.wait_all(futures) == [20, 22, 24, 26]
        assert torch.cat(data).tolist() == [0, 2, 4, 6]


@on_ranks(2)
def test_a_call_that_follows_a_callback_holds_no_thread(job):
    if job.rank == 1:
        dist.recv(torch.zeros(1), 0)
    data = [torch.ones(1), torch.ones(1)]
    chain = dist.all_reduce(data[0], async_op=True).get_future().then(lambda _: None)
    second = dist.all_reduce(data[1], async_op=True)
    with pytest.raises(ValueError, match="float32"):
        dist.all_reduce(torch.ones(1), dist.ReduceOp.BAND, async_op=True)
    if job.rank == 0:
        assert not second.is_completed()
        dist.send(torch.zeros(1), 1)
    second.wait()
    chain.wait()
    assert torch.cat(data).tolist() == [2, 2]


@on_ranks(2)
def test_a_callback_that_waits_for_the_next_call_is_named(job):
    released = threading.Event()
    if job.rank == 0:
        dist.all_reduce(torch.ones(1), async_op=True).get_future().then(lambda _: released.wait(60))
    job.meet("attached")
    if job.rank == 1:
        dist.all_reduce(torch.ones(1))
        return
    backend_of().options._timeout = timedelta(seconds=0.1)
    with pytest.raises(dist.DistBackendError, match="follows a callback"):
        total(1)
    released.set()


@on_ranks(2)
def test_calls_that_nobody_waits_for_end_all_the_same(job):
    parts = [torch.zeros(2), torch.zeros(2)]
    dist.all_gather(parts, torch.ones(2), async_op=True)
    dist.barrier()
    assert torch.cat(parts).tolist() == [1] * 4
    outcome = dist.all_gather(parts, torch.full((2,), 2.0), async_op=True).get_future_result()
    assert outcome.wait() == 0 and torch.cat(parts).tolist() == [2] * 4


@pytest.mark.parametrize("source", ["named", "any"])
@on_ranks(2)
def test_destroying_withdraws_an_unmatched_receive(job, source):
    if job.rank == 0:
        work = dist.irecv(torch.zeros(1), 1 if source == "named" else None)
        dist.send(torch.ones(1), 1)
        dist.destroy_process_group()
        with pytest.raises(dist.DistBackendError):
            work.wait()
    job.meet("destroyed")
    if job.rank == 1:
        arrived = torch.zeros(1)
        dist.recv(arrived, 0)
        assert arrived.item() == 1


@on_ranks(3)
def test_a_receive_takes_any_source_and_a_shorter_message(job):
    pair = dist.new_group([1, 2])
    if job.rank == 0:
        for _ in range(2):
            arrived = torch.full((3, 2), -1)
            source = dist.recv(arrived[:, 0], tag=5)
            assert arrived.t().tolist() == [[source] * source + [-1] * (3 - source), [-1] * 3]
        return
    dist.send(torch.full((job.rank,), job.rank), 0, tag=5)
    if job.rank == 2:
        return dist.send(torch.ones(100_000), 1, pair)
    arrived = torch.zeros(200_000)
    assert dist.recv(arrived, group=pair) == 2
    assert arrived.sum() == arrived[:100_000].sum() == 100_000


@on_ranks(3)
def test_sparse_tensors_reduce_as_dense_ones_do(job):
    luck = torch.Generator().manual_seed(job.rank)
    for shape, dimensions, density in [((50,), 1, 0.3), ((9, 4), 1, 0.1), ((9, 4), 2, 0.2 * job.rank), ((5, 2), 1, 0)]:
        for op in (dist.ReduceOp.SUM, dist.ReduceOp.AVG, dist.ReduceOp.MAX):
            dense = torch.randn(shape, generator=luck) * (torch.rand(shape, generator=luck) < density)
            sparse = dense.to_sparse(dimensions)
            dist.all_reduce(dense, op)
            (result,) = dist.all_reduce(sparse, op, async_op=True).get_future().wait()
            assert sparse.is_coalesced() and torch.equal(sparse.to_dense(), dense) and result is sparse
    with pytest.raises(ValueError, match="shape differs"):
        dist.all_reduce(torch.ones(2 + job.rank).to_sparse())

    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Embedding(5, 2, sparse=True))
    model(torch.tensor([job.rank, 4, 4])).sum().mul(3).backward()
    assert model.module.weight.grad.to_dense()[:, 0].tolist() == [1, 1, 1, 0, 6]


@pytest.mark.parametrize("zero", [0, 0.0, timedelta(0)])
@on_ranks(2)
def test_a_timeout_of_zero_fails_at_once_with_advice_that_works(job, zero):
    job.meet("started")
    if job.rank == 0:
        with pytest.raises(
            dist.DistBackendError, match=r"(?s)waited \d(\.\d+)?(e-\d+)? s.*rank 1.*longer timeout"
        ) as caught:
            dist.monitored_barrier(timeout=zero)
        assert "UNISONO_TIMEOUT" not in str(caught.value)
    job.meet("failed")
