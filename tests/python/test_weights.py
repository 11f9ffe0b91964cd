import re

import pytest


def test_resharding_and_windows(torchrun):
    assert torchrun(4, "tests/python/weights_ranks.py").count("passed") == 4


@pytest.mark.parametrize("device", ["cuda"], indirect=True)
def test_resharding_and_windows_on_tensors(torchrun, device):
    assert torchrun(2, "tests/python/weights_on_gpu.py").count("passed") == 2


def test_an_fsdp2_trainer_feeds_tensor_parallel_workers(torchrun, device):
    output = torchrun(4, "examples/share_weights.py", "--device", device)
    losses = re.findall(r"loss (\S+), and the logits of a fresh copy", output)
    assert float(losses[2]) < float(losses[0]) / 2
