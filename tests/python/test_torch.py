import json
import re
import sys

import pytest


def test_every_call_works_without_an_import(torchrun, device):
    assert len(torchrun(3, "tests/python/torch_calls.py", device).split()) == 12


def test_pytorch_may_be_imported_second(run):
    # In conda, PyTorch needs the environment's libstdc++, and the first to load one decides.
    assert run(sys.executable, "-c", "import unisono, torch; print(int(torch.ones(3).sum()))") == "3\n"


def expect_the_losses_of_gloo(torchrun, ranks, device, ways):
    def losses(backend):
        output = torchrun(ranks, "tests/python/torch_training.py", device, backend, *ways)
        return json.loads(re.search("losses: (.*)", output)[1])

    ours, gloo = losses("unisono"), losses("gloo")
    for way in ways:
        assert ours[way] == pytest.approx(gloo[way], rel=1e-4), way
        assert ours[way][-1] < 0.9 * ours[way][0], way


def test_training_matches_gloo(torchrun, device):
    if device == "cpu":
        expect_the_losses_of_gloo(torchrun, 2, device, ["ddp", "fsdp2", "tensor_parallel"])
    else:
        for ranks in (2, 4):
            expect_the_losses_of_gloo(torchrun, ranks, device, ["ddp", "fsdp2"])


def test_deepspeed_matches_gloo(torchrun, monkeypatch):
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    expect_the_losses_of_gloo(torchrun, 2, "cpu", ["zero2", "zero3"])


def test_training_example(torchrun, device):
    losses = re.findall(r"loss (\S+)", torchrun(2, "examples/train.py", "--fsdp", "--device", device))
    assert float(losses[2]) < float(losses[0]) / 2
