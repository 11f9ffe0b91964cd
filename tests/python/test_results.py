"""Calls that return their results: numbers, objects, outputs that they make, and receipts."""

import array
import math
import operator
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from test_api import RANKS, on_ranks

import unisono


def exactly(value):
    return type(value), value


def test_numbers_reduce_to_their_own_kind():
    def body(world):
        rank = world.rank
        assert exactly(world.all_reduce(rank + 1)) == (int, 6)
        assert exactly(world.all_reduce(np.float64(0.5) if rank == 0 else 0.5))[1] == 1.5
        assert exactly(world.all_reduce(1j * rank)) == (complex, 3j)
        assert exactly(world.all_reduce(np.float32(rank), "max")) == (np.float32, 2)
        assert exactly(world.all_reduce(rank > 0)) == (int, 2)
        assert exactly(world.all_reduce(rank > 0, all)) == (bool, False)
        assert exactly(world.all_reduce(rank * rank, "mean")) == (float, 5 / 3)
        assert world.all_reduce(-rank, min) == -2
        assert world.reduce(rank + 1, "prod", root=1) == [None, 6, None][rank]
        assert world.reduce(np.int8(rank), root=2) == [None, None, 3][rank]
        assert world.scan(rank + 1) == [1, 3, 6][rank]
        assert world.scan(rank + 1, "average") == [1, 1.5, 2][rank]
        assert world.exscan(rank + 2, "*") == [None, 2, 6][rank]
        assert world.exscan(1.0) == [None, 1, 2][rank]
        assert world.all_reduce((abs(rank - 1.25), rank), "minloc") == (0.25, 1)
        assert world.all_reduce((2**60 + rank % 2, rank), "maxloc") == (2**60 + 1, 1)

    on_ranks(body)


def test_python_integers_do_not_wrap():
    def body(world):
        for value in (2**63 - 1, -(2**63), -1, 2**32):
            assert world.all_reduce(value) == RANKS * value
            assert world.all_reduce(value, "product") == value**RANKS

    on_ranks(body)


def test_numbers_move():
    def body(world):
        for value in (True, -7, 0.1, 2 - 1j):
            assert exactly(world.broadcast(value if world.rank == 1 else None, root=1)) == exactly(value)
        assert exactly(world.broadcast(2.5 if world.rank == 0 else 0)) == (float, 2.5)
        assert exactly(world.broadcast(np.int16(world.rank + 4))) == (np.int16, 4)
        assert world.broadcast(np.datetime64(world.rank + 1, "D")) == np.datetime64("1970-01-02")
        assert world.all_gather(world.rank) == [0, 1, 2]
        assert world.all_gather(np.uint8(world.rank)).tolist() == [0, 1, 2]
        assert world.gather(world.rank / 2, root=2) == [None, None, [0, 0.5, 1]][world.rank]
        out = np.zeros(RANKS, np.int64)
        world.all_gather(world.rank, out)
        world.send(9, world.rank)
        world.receive(out[:1], world.rank)
        assert out.tolist() == [9, 1, 2]

    on_ranks(body)


def test_numpy_scalar_is_an_input_of_one_element_also_in_a_group():
    def body(world):
        got, total = np.zeros(1, np.float32), np.zeros(1, np.float32)
        with unisono.group():
            world.broadcast(np.float32(4) if world.rank == 0 else got)
            world.reduce(np.float32(1), out=total if world.rank == 0 else None)
        assert (got[0], total[0]) == ((0, 3) if world.rank == 0 else (4, 0))

    on_ranks(body)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda world: world.all_reduce(0.5 if world.rank else 0), "float64"),
        (lambda world: world.all_gather(0.5 if world.rank else 0), "float64"),
        (lambda world: (world.broadcast(None if world.rank else np.ones(3)), world.barrier()), "differs"),
        (lambda world: world.all_gatherv(np.ones((2, 3) if world.rank else (3, 2))), "differ beyond their first axis"),
    ],
)
def test_ranks_that_disagree_are_told(body, message):
    with pytest.raises(unisono.MismatchError, match=message):
        on_ranks(body)


def test_outputs_are_made_like_their_inputs():
    def body(world):
        rank, table = world.rank, np.arange(12, dtype=np.int16).reshape(6, 2)
        stack = world.all_gather(table + rank)
        assert stack.dtype == np.int16 and (stack == [table, table + 1, table + 2]).all()
        gathered = world.gather(table + rank, root=1)
        assert (gathered == stack).all() if rank == 1 else gathered is None
        share = table[2 * rank : 2 * rank + 2]
        assert world.reduce_scatter(table).tolist() == (3 * share).tolist()
        assert world.scatter(table if rank == 0 else None).tolist() == share.tolist()
        assert world.all_gatherv(table[:rank]).tolist() == [[0, 1], [0, 1], [2, 3]]
        joined = world.gatherv(table[:rank], root=2)
        assert joined.tolist() == [[0, 1], [0, 1], [2, 3]] if rank == 2 else joined is None
        assert world.scatterv(table if rank == 0 else None, [0, 1, 2]).tolist() == [[], [0], [1, 2]][rank]
        assert world.reduce_scatterv(table, [0, 1, 2], op=max).tolist() == [[], [0], [1, 2]][rank]
        received, counts = world.all_to_allv(np.full(3, rank), [0, 1, 2])
        assert (received.tolist(), counts) == (np.repeat([0, 1, 2], rank).tolist(), [rank] * 3)
        assert exactly(world.all_gatherv(b"x" * rank)) == (bytearray, b"xxx")
        assert world.all_gather(array.array("h", [rank])) == array.array("h", [0, 1, 2])
        halves = world.reduce_scatter(unisono.View(np.full(3, 0x3F80, np.uint16), "bfloat16"))
        assert halves.tolist() == [0x4040]
        with unisono.nonblocking() as request:
            later = world.all_gather(table + rank)
        request.wait()
        assert (later == stack).all()
        assert world.all_gather(table, stack) is None and world.all_reduce(table) is None

    on_ranks(body)


def test_objects():
    def body(world):
        rank, large = world.rank, np.arange(100_000)
        assert world.broadcast_object({"rate": 0.1} if rank == 1 else None, root=1) == {"rate": 0.1}
        assert world.broadcast_object() is None
        assert (world.broadcast_object(large if rank == 0 else None) == large).all()
        assert world.all_gather_object([None, "", (2, [3])][rank]) == [None, "", (2, [3])]
        assert world.gather_object("x" * rank, root=2) == [None, None, ["", "x", "xx"]][rank]
        assert world.scatter_object(range(RANKS) if rank == 1 else None, root=1) == rank
        assert world.all_to_all_object([(rank, to) for to in range(RANKS)]) == [(by, rank) for by in range(RANKS)]
        with unisono.nonblocking() as request:
            world.send_object(large + rank, (rank + 1) % RANKS, 4)
        assert world.receive_object((rank - 1) % RANKS, 4)[0] == (rank - 1) % RANKS
        request.wait()

    on_ranks(body)


def test_threads_share_short_and_long_objects_from_any_source():
    lengths = [0, 50_000, *range(16_330, 16_350)]

    def body(world):
        with ThreadPoolExecutor(3) as pool:
            if world.rank != 0:
                return list(pool.map(lambda length: world.send_object(bytes([world.rank]) * length, 0), lengths))
            got = pool.map(lambda _: world.receive_object_from(), range(2 * len(lengths)))
            assert sorted(got) == sorted((bytes([rank]) * length, rank) for rank in (1, 2) for length in lengths)

    on_ranks(body)


def test_a_rank_that_cannot_pickle_keeps_nobody_waiting():
    def body(world):
        item = threading.Lock() if world.rank == 1 else 0
        expected = (TypeError, "pickle") if world.rank == 1 else (unisono.ArgumentError, "rank 1 could not pickle")
        for call in (
            lambda: world.all_gather_object(item),
            lambda: world.broadcast_object(item, 1),
            lambda: world.scatter_object([item] * RANKS, 1),
            lambda: world.all_to_all_object([item] * RANKS),
        ):
            with pytest.raises(expected[0], match=expected[1]):
                call()
        with pytest.raises(unisono.ArgumentError, match="needs 3 objects, but got 2" if world.rank == 0 else "rank 0"):
            world.scatter_object([1, 2])
        with pytest.raises(unisono.ArgumentError, match="an object for each rank" if world.rank == 0 else "rank 0"):
            world.scatter_object(None)
        assert world.all_reduce(1) == RANKS

    on_ranks(body)


def test_only_calls_on_objects_unpickle_and_only_objects(monkeypatch):
    monkeypatch.setattr(pickle, "loads", lambda _: pytest.fail("unpickled"))
    with unisono.init() as world:
        world.send(pickle.dumps(1), 0)
        with pytest.raises(unisono.MismatchError, match="from rank 0 is not an object"):
            world.receive_object(0)
        world.send_object(1, 0)
        assert world.receive_from(bytearray(100), shorter=True).count > 0
        assert (world.broadcast(1), world.scatter(np.ones(1)).tolist()) == (1, [1])


def test_receipts_and_cancelling():
    def body(world):
        if world.rank != 0:
            return world.send(np.full(world.rank, world.rank), 0, 3)
        data, seen = np.zeros(4, np.int64), {}
        with unisono.persistent() as request:
            receipt = world.receive_from(data, unisono.ANY_SOURCE, 3, shorter=True)
        with pytest.raises(unisono.ArgumentError, match="not complete"):
            assert receipt.source
        for _ in range(2):
            request.start()
            request.wait()
            seen[receipt.source] = data[: receipt.count].tolist()
        assert seen == {1: [1], 2: [2, 2]}
        request.start()
        request.cancel()
        with pytest.raises(unisono.AbortedError, match="cancelled"):
            request.wait()
        world.send(np.arange(4), 0)
        world.receive(data, unisono.ANY_SOURCE)
        assert data.tolist() == [0, 1, 2, 3]

    on_ranks(body)


def test_operator_spellings():
    import torch

    named = torch.distributed.ReduceOp
    spellings = {
        12: ["+", " Add ", sum, operator.add, np.add, np.sum, torch.add, named.SUM, named(named.SUM)],
        35: ["*", "PROD", math.prod, operator.mul, np.multiply, np.prod, named.PRODUCT],
        5: [
            "minimum",
            min,
            np.minimum,
            np.min,
            torch.minimum,
            named.MIN,
            "&",
            operator.and_,
            np.bitwise_and,
            named.BAND,
        ],
        7: ["MAX", max, np.maximum, np.amax, named.MAX, "|", "bor", operator.or_],
        6: ["avg", "mean", np.mean, named.AVG],
        2: ["^", operator.xor, np.bitwise_xor, named.BXOR],
        1: ["land", "lor", all, any, np.logical_and, np.logical_or],
        0: ["lxor", np.logical_xor],
    }
    for expected, ops in spellings.items():
        for op in ops:
            data = np.array([7])
            unisono.reduce_local(np.array([5]), data, op)
            assert data[0] == expected, op


def test_operators_of_mpi4py():
    pytest.importorskip("mpi4py").rc.initialize = False
    MPI = pytest.importorskip("mpi4py.MPI", exc_type=ImportError)

    data = np.array([7])
    for op, expected in ((MPI.SUM, 12), (MPI.PROD, 60), (MPI.BAND, 4), (MPI.MAX, 5)):
        unisono.reduce_local(np.array([5]), data, op)
        assert data[0] == expected
    with pytest.raises(unisono.ArgumentError, match="not an operator"):
        unisono.reduce_local(data, data, MPI.REPLACE)


def add(left, right):
    return left - right


def in_group(call):
    with unisono.group():
        call()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda world: world.all_reduce(np.ones(2), add), "Operator.of"),
        (lambda world: world.all_reduce(np.ones(2), np.subtract), "Operator.of"),
        (lambda world: world.all_reduce(np.ones(2), np.ones(2).sum), "Operator.of"),
        (lambda world: world.all_reduce(np.ones(2), np.ones(2)), "not an operator"),
        (lambda world: world.all_reduce(2**63), "beyond int64"),
        (lambda world: world.broadcast(-(2**63) - 1), "beyond int64"),
        (lambda world: world.all_reduce((1, 2)), "not an array"),
        (lambda world: world.all_reduce((1, 2, 3), "minloc"), "not a real number and its index"),
        (lambda world: world.all_reduce((1j * 0, 2), "minloc"), "not a real number and its index"),
        (lambda world: world.all_reduce((1, 2**31), "minloc"), "beyond int32"),
        (lambda world: world.all_reduce(1, out=np.ones(1, int)), "takes no output"),
        (lambda world: world.all_reduce(1.0, stream=0), "takes no stream"),
        (lambda world: world.reduce(1, "product", root=4), "the root is 4"),
        (lambda world: world.broadcast(None), "input is None"),
        (lambda world: world.broadcast({"a": 1}), "not an array"),
        (lambda world: world.reduce_scatter(np.array(1.0)), "does not divide"),
        (lambda world: world.all_gatherv(np.ones(2), None, [2]), "both, or neither"),
        (
            lambda world: world.all_gather(np.zeros(1, "M8[s]"), np.zeros(1, "M8[ms]")),
            r"\[s\], but the output .*\[ms\]",
        ),
        (lambda world: world.broadcast_object(1, root=4), "the root is 4"),
        (lambda world: in_group(lambda: world.all_reduce(1)), "cannot be part of a group"),
        (lambda world: in_group(lambda: world.all_gatherv(np.ones(1))), "cannot be part of a group"),
        (lambda world: in_group(lambda: world.broadcast_object(1)), "cannot be part of a group"),
        (lambda world: in_group(lambda: world.receive_object(0)), "cannot be part of a group"),
    ],
)
def test_bad_arguments_are_refused_and_change_nothing(call, message):
    with unisono.init() as world:
        with pytest.raises(unisono.ArgumentError, match=message):
            call(world)
        world.barrier()
        assert world.counters()["calls"] == 1
