import re


def test_resharding_and_windows(torchrun):
    assert torchrun(4, "tests/python/weights_ranks.py").count("passed") == 4


def test_an_fsdp2_trainer_feeds_tensor_parallel_workers(torchrun):
    output = torchrun(4, "examples/share_weights.py")
    losses = re.findall(r"loss (\S+), and the logits of a fresh copy", output)
    assert float(losses[2]) < float(losses[0]) / 2
