#!/usr/bin/env python3
"""Decodes with GPT-2 on several numbers of tensor-parallel ranks, and compares the bits of all logits.

It fails unless those with parts are all the same. The pretrained model needs huggingface_hub and safetensors.
"""

import argparse
import json
import statistics
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import torch
from torch import Tensor, nn
from transformer import Cache, Transformer, digest, on_ranks

import unisono
from unisono.torch_parts import ColwiseParallel, RowwiseParallel

PROMPT = "The sum of many numbers depends on the order in which"  # Each word is a token.
SPACE, NEWLINE = "\u0120", "\u010a"  # As the vocabulary writes them.
LAYERS = {
    "ln_1": "before_attention",
    "attn.c_proj": "mix",
    "ln_2": "before_mlp",
    "mlp.c_fc": "up",
    "mlp.c_proj": "down",
}


def pretrained(files: str) -> Transformer:
    stored = import_module("safetensors.torch").load_file(f"{files}/model.safetensors")
    stored = {name.removeprefix("transformer."): tensor for name, tensor in stored.items()}
    weights = {"words.weight": stored["wte.weight"], "places.weight": stored["wpe.weight"]}
    weights |= {"logits.weight": stored["wte.weight"], "norm.weight": stored["ln_f.weight"]}
    weights["norm.bias"] = stored["ln_f.bias"]
    depth = sum(name.endswith("ln_1.bias") for name in stored)
    for block in range(depth):
        for kind in "weight", "bias":
            own = {ours: stored[f"h.{block}.{theirs}.{kind}"].t() for theirs, ours in LAYERS.items()}
            own.update(
                zip(("query", "key", "value"), stored[f"h.{block}.attn.c_attn.{kind}"].t().chunk(3), strict=True)
            )
            weights |= {f"blocks.{block}.{name}.{kind}": tensor for name, tensor in own.items()}
    with torch.device("meta"):
        model = Transformer(50257, 1024, 768, 12, depth)
    model.load_state_dict(weights, assign=True)
    return model


def cut_into_parts(model: Transformer, world: unisono.Communicator, parts: int) -> None:
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Linear):
            is_rowwise = name.endswith(("mix", "down"))
            style = RowwiseParallel(parts) if is_rowwise else ColwiseParallel(parts, gather_output=name == "logits")
            style.src_data_rank = None
            style.apply(layer, world)


def cut_as_usual(model: Transformer, world: unisono.Communicator) -> None:
    """One product on each rank, and an all_reduce or an all_gather."""

    def rowwise(weight: Tensor, bias: Tensor, data: Tensor) -> Tensor:
        total = data @ weight
        world.all_reduce(total)
        return total + bias

    def last_logits(weights: list[Tensor], data: Tensor) -> Tensor:
        own = nn.functional.linear(data[0], weights[world.rank]).t().contiguous()
        whole = own.new_empty(sum(map(len, weights)), own.size(1))
        world.all_gatherv(own, whole, [len(weight) * own.size(1) for weight in weights])
        return whole.t()[None]

    def share(tensor: Tensor) -> Tensor:
        return tensor.tensor_split(world.size)[world.rank].clone(memory_format=torch.contiguous_format)

    for block in model.blocks:
        for layer in block.query, block.key, block.value, block.up:
            layer.forward = partial(nn.functional.linear, weight=share(layer.weight), bias=share(layer.bias))
        for layer in block.mix, block.down:
            layer.forward = partial(rowwise, share(layer.weight.t()), layer.bias)
    model.logits.forward = partial(last_logits, model.logits.weight.tensor_split(world.size))


def decode(model: Transformer, prompt: Tensor, count: int) -> tuple[str, float, tuple[int, ...]]:
    """Returns a digest of all logits, the median milliseconds of a token, and the tokens."""
    caches: list[Cache] = [[] for _ in model.blocks]
    logits = [model(prompt, caches)]
    tokens, times = [], []
    for _ in range(count):
        tokens.append(int(logits[-1][0, -1].argmax()))
        began = time.perf_counter()
        logits.append(model(prompt.new_tensor([tokens[-1:]]), caches).cpu())
        times.append(time.perf_counter() - began)
    return digest(logits), 1000 * statistics.median(times), tuple(tokens)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("-n", "--ranks", type=int, nargs="+", default=[1, 2, 4])
    parser.add_argument("--parts", type=int, default=4, help="must divide the 12 heads")
    parser.add_argument("--tokens", type=int, default=16)
    parser.add_argument("--model", default="openai-community/gpt2", help="of GPT-2's width; or `random`")
    parser.add_argument("--device", default="cpu")
    options = parser.parse_args()
    torch.set_num_threads(1)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    if options.model == "random":
        model, prompt, words = Transformer(50257, 1024, 768, 12, 12), list(range(11)), {}
    else:
        wanted = ["model.safetensors", "vocab.json"]
        files = import_module("huggingface_hub").snapshot_download(options.model, allow_patterns=wanted)
        numbers = json.loads(Path(files, "vocab.json").read_bytes())
        prompt = [numbers[word] for word in PROMPT.replace(" ", f" {SPACE}").split(" ")]
        model, words = pretrained(files), {number: word for word, number in numbers.items()}

    def run(identity: bytes, size: int, in_parts: bool, rank: int) -> tuple[str, float, tuple[int, ...]]:
        with unisono.init(id=identity, rank=rank, size=size) as world:
            model.to(options.device)
            cut_into_parts(model, world, options.parts) if in_parts else cut_as_usual(model, world)
            return decode(model, torch.tensor([prompt], device=options.device), options.tokens)

    print("| Ranks | Logits with parts | ms a token | Logits as usual | ms a token |\n|---|---|---|---|---|")
    digests = set()
    for size in options.ranks:
        ours, usual = (on_ranks(size, partial(run, unisono.create_id(), size, way)) for way in (True, False))
        digests |= {bits for bits, _, _ in ours}
        print(f"| {size} | {ours[0][0]} | {ours[0][1]:.1f} | {usual[0][0]} | {usual[0][1]:.1f} |", flush=True)
    if words:
        text = "".join(words[token] for token in ours[0][2]).replace(SPACE, " ").replace(NEWLINE, " ")
        print(f"\n{PROMPT}...{text}")
    if len(digests) != 1:
        raise SystemExit("The logits with parts differ.")


if __name__ == "__main__":
    main()
