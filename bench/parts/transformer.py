"""A decoder with GPT-2's structure, and what the scripts beside it share."""

import hashlib
import multiprocessing
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

Result = TypeVar("Result")
Cache = list[Tensor]  # A block's keys and values so far.


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self, width: int, heads: int, dropout: float) -> None:
        super().__init__()
        self.head_width = width // heads
        self.before_attention, self.before_mlp = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.up, self.down = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.dropout = nn.Dropout(dropout)

    def forward(self, state: Tensor, cache: Cache) -> Tensor:
        normed = self.before_attention(state)
        query, *new = (
            layer(normed).unflatten(2, (-1, self.head_width)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        is_prompt = not cache
        cache[:] = new if is_prompt else [torch.cat(pair, 2) for pair in zip(cache, new, strict=True)]
        attended = nn.functional.scaled_dot_product_attention(query, *cache, is_causal=is_prompt)
        state = state + self.dropout(self.mix(attended.transpose(1, 2).flatten(2)))
        return state + self.dropout(self.down(nn.functional.gelu(self.up(self.before_mlp(state)), approximate="tanh")))


class Transformer(nn.Module):  # type: ignore[misc]
    def __init__(self, words: int, places: int, width: int, heads: int, depth: int, dropout: float = 0) -> None:
        super().__init__()
        self.words, self.places = nn.Embedding(words, width), nn.Embedding(places, width)
        self.blocks = nn.ModuleList(Block(width, heads, dropout) for _ in range(depth))
        self.norm = nn.LayerNorm(width)
        self.logits = nn.Linear(width, words, bias=False)

    def forward(self, tokens: Tensor, caches: list[Cache] | None = None) -> Tensor:
        """With caches that are not empty, it takes one token."""
        first = caches[0][0].size(2) if caches and caches[0] else 0
        state = self.words(tokens) + self.places.weight[first : first + tokens.size(1)]
        for index, block in enumerate(self.blocks):
            state = block(state, caches[index] if caches else [])
        return self.logits(self.norm(state))


def digest(tensors: Iterable[Tensor]) -> str:
    bits = hashlib.sha256()
    for tensor in tensors:
        bits.update(tensor.detach().cpu().contiguous().view(torch.uint8).numpy())
    return bits.hexdigest()[:16]


class Processes:
    """Forked ranks, each of which gives a result."""

    def __init__(self) -> None:
        self._context = multiprocessing.get_context("fork")
        self._results = self._context.SimpleQueue()
        self.all: list[multiprocessing.process.BaseProcess] = []

    def start(self, body: Callable[..., object], *arguments: object) -> None:
        self.all.append(self._context.Process(target=lambda: self._results.put(body(*arguments)), daemon=True))
        self.all[-1].start()

    def results(self, expected: int) -> list[Any]:
        for process in self.all:
            process.join(1800)
        finished = sum(process.exitcode == 0 for process in self.all)
        if finished != expected:
            raise SystemExit(f"{finished} ranks finished, and not {expected}")
        return [self._results.get() for _ in range(expected)]


def on_ranks(size: int, body: Callable[[int], Result]) -> list[Result]:
    processes = Processes()
    for rank in range(size):
        processes.start(body, rank)
    return processes.results(size)
