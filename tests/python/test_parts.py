"""Reductions over parts from Python, and the helpers for PyTorch."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

import unisono


def on_ranks(size, body):
    identity = unisono.create_id()

    def run(rank):
        with unisono.init(id=identity, rank=rank, size=size, timeout=120) as world:
            return body(world)

    with ThreadPoolExecutor(size) as pool:
        return list(pool.map(run, range(size)))


def tree_sum(rows):
    if len(rows) == 1:
        return rows[0]
    middle = 1 << (len(rows) - 1).bit_length() - 1
    return tree_sum(rows[:middle]) + tree_sum(rows[middle:])


def accumulated(rows, first):
    accumulator = unisono.Accumulator(np.prod(rows.shape[1:]), "float32", first=first)
    for row in rows:
        accumulator.add(row)
    return accumulator


@pytest.mark.parametrize("cuts", [[0, 13], [0, 0, 13], [0, 3, 4, 13], [0, 5, 5, 11, 13, 13]], ids=str)
def test_rows_lists_and_accumulators_give_the_tree_order(cuts):
    rows = np.random.default_rng(0).normal(size=(13, 30, 2)).astype(np.float32)
    expected = tree_sum(rows)
    assert not np.array_equal(expected, sum(rows))

    def body(world):
        own = rows[cuts[world.rank] : cuts[world.rank + 1]]
        for parts in (own, own.ravel(), list(own), accumulated(own, cuts[world.rank])):
            out = np.empty((30, 2), np.float32)
            world.all_reduce_parts(parts, out)
            assert np.array_equal(out, expected)
            block = np.empty(60 // world.size, np.float32)
            world.reduce_scatter_parts(parts, block, total=13)
            assert np.array_equal(block, expected.reshape(world.size, -1)[world.rank])

    on_ranks(len(cuts) - 1, body)


def test_a_narrow_output_is_rounded_once(device):
    rows = torch.randn(7, 1000, generator=torch.Generator().manual_seed(0))

    def body(world):
        out = torch.empty(1000, dtype=torch.bfloat16, device=device)
        world.all_reduce_parts(rows.split([3, 0, 4])[world.rank].to(device), out, "average")
        assert torch.equal(out.cpu(), (tree_sum(rows) / 7).bfloat16())

    on_ranks(3, body)


def test_a_request_keeps_its_parts():
    def body(world):
        out = np.empty(50_000)
        with unisono.persistent() as request:
            world.all_reduce_parts([np.full(50_000, part + 1.0) for part in range(3)], out)
        others = [np.full(50_000, -1.0) for _ in range(3)]
        request.start()
        request.wait()
        assert (out == 12).all() and len(others) == 3

    on_ranks(2, body)


def test_ranks_that_disagree_on_the_parts_get_a_mismatch():
    with pytest.raises(unisono.MismatchError, match="hold 3 parts in all, and not 4"):
        on_ranks(2, lambda world: world.all_reduce_parts(np.ones((world.rank + 1, 5)), np.empty(5), total=4))


def test_bad_arguments_are_refused():
    world = unisono.init(id=unisono.create_id(), rank=0, size=1)
    out = np.empty(4)
    for message, call in {
        r"shape \(2, 6\), but the call needs rows of 4": lambda: world.all_reduce_parts(np.ones((2, 6)), out),
        "have 6 elements": lambda: world.all_reduce_parts(np.ones(6), out),
        "part has 3 elements": lambda: world.all_reduce_parts([np.ones(4), np.ones(3)], out),
        "is float32, but must be float64": lambda: world.all_reduce_parts([np.ones(4), np.ones(4, "f")], out),
        "total is 0": lambda: world.all_reduce_parts(np.ones(4), out, total=0),
        "not an array": lambda: world.all_reduce_parts(None, out),
        "first is -1": lambda: unisono.Accumulator(4, "float32", first=-1),
        "is float64, but must be float32": lambda: unisono.Accumulator(4, "float32", first=0).add(out),
    }.items():
        with pytest.raises(unisono.ArgumentError, match=message):
            call()
    world.all_reduce_parts(np.ones((3, 4)), out)
    assert (out == 3).all()


def test_the_helpers_give_the_same_bits_on_any_number_of_ranks(torchrun, device):
    torchrun(4, "tests/python/parts_in_torch.py", device, "unisono")
