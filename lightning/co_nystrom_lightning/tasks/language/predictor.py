"""A trained language model, which reads a live text and can write on from it."""

import math
from collections.abc import Iterable, Iterator, Mapping
from itertools import count
from typing import Any

import continual as co
import numpy as np
import torch
from torch import nn

from ...data.texts.vocabulary import UNKNOWN, Vocabulary
from ...errors import UsageError
from ..base import Answer, Exportable, Predictor, Report
from ..base.lines import answer_lines
from .config import LanguageConfig
from .network import build_network
from .sampling import Sampling
from .tokens import LINE_END, spell, tokenize

_SUGGESTIONS = 5


class LanguagePredictor(Predictor):
    """Follows one text, token by token. A new stream is at the start of a line.

    Attributes:
        vocabulary: The tokens, in the order of the network's outputs.
        unit: `"words"` or `"characters"`.
    """

    _step_shape = (1,)
    _read: int  # tokens so far
    # The newest token waits outside the network until its logits are wanted. So the state needs
    # this one number, and no logits.
    _newest: int

    def __init__(self, config: LanguageConfig, spec: Mapping[str, Any]) -> None:
        self.vocabulary, self.unit = Vocabulary(spec["tokens"]), config.unit
        self.network = build_network(config, len(self.vocabulary))
        self._input = torch.zeros(1, 1)
        self._input_array = self._input.numpy()
        self._recall(None)

    def step(self, row: str) -> Answer:
        """Reads the next piece of text: whole words, or any characters. It adds no line end.

        Returns:
            `tokens` is how many the piece has, `unknown` those that count as `<unk>`, and
            `perplexity` the piece's. `next` has the likeliest tokens to follow, with their chances.

        Raises:
            UsageError: It is no string, or has no token. The state is as it was.
        """
        tokens = self._tokens(row)
        if not tokens:
            raise UsageError(f"expected some {self.unit}, got {row!r}")
        nats = 0.0
        for number in self.vocabulary.encode(tokens):
            nats -= float(self._logits().log_softmax(0)[number])
            self._take(number)
        chances = self._logits(update_state=False).softmax(0)
        likeliest, numbers = chances.topk(min(_SUGGESTIONS, len(chances)))
        names = self.vocabulary.decode(numbers.tolist())
        return {
            "tokens": len(tokens),
            "unknown": self.unknown(row),
            "perplexity": math.exp(nats / len(tokens)),
            "next": dict(zip(names, likeliest.tolist(), strict=True)),
        }

    def unknown(self, text: str) -> list[str]:
        """The tokens of a text that are not in the vocabulary, once each."""
        return [t for t in dict.fromkeys(self._tokens(text)) if t not in self.vocabulary]

    def generate(
        self,
        prompt: str = "",
        tokens: int | None = 200,
        *,
        temperature: float = 1.0,
        top_k: int | None = None,
        seed: int | None = None,
    ) -> Iterator[str]:
        """Reads the prompt now, and then writes on from the stream so far, as it is iterated.

        Args:
            prompt: Text to read first.
            tokens: How many to write. With None there is no end.
            temperature: Below 1 favours likely tokens, and 0 always takes the likeliest.
            top_k: Draw only among so many of the likeliest tokens.
            seed: Makes the text repeatable.

        Returns:
            Each token with any space that goes before it, so that they join into a text. `<unk>`
            is never drawn.
        """
        sampling = Sampling(tokens, temperature, top_k, seed)
        for number in self.vocabulary.encode(self._tokens(prompt)):
            self._logits()
            self._take(number)
        return self._write(sampling)

    def follow(self, chunks: Iterable[bytes], report: Report) -> Iterator[Answer | None]:
        if self._read:
            report(f"resuming after {self._read:,} {self.unit}")
        yield from answer_lines(
            chunks, report, lambda line: self.step(line + LINE_END), blank_too=True, keeper=self
        )

    def exportable(self) -> Exportable:
        graph = co.Sequential(self.network, co.Lambda(nn.Softmax(dim=1), takes_time=True))
        input = {
            "meaning": "(streams, 1): the next token's index in tokens, as a float. "
            f"Start a stream with a line end, and give {UNKNOWN} for a token that is not there.",
            "unit": self.unit,
            "tokens": self.vocabulary.tokens,
        }
        output = {"meaning": "(streams, tokens): each one's chance to come next"}
        return Exportable(graph, torch.zeros(1, 1), {"input": input, "output": output})

    def _write(self, sampling: Sampling) -> Iterator[str]:
        rng = np.random.default_rng(sampling.seed)
        names, (unknown,) = self.vocabulary.tokens, self.vocabulary.encode([UNKNOWN])
        for _ in count() if sampling.tokens is None else range(sampling.tokens):
            previous, logits = names[self._newest], self._logits().numpy(force=True)
            logits[unknown] = -np.inf
            self._take(sampling.draw(logits, rng))
            yield spell(names[self._newest], previous, self.unit)

    def _tokens(self, text: object) -> list[str]:
        if not isinstance(text, str):
            raise UsageError(f"expected a string, got {type(text).__name__}")
        return tokenize(text, self.unit)

    def _logits(self, update_state: bool = True) -> torch.Tensor:
        """Of the token after the newest. If the state moves on, `_take` must follow."""
        self._input_array[0, 0] = self._newest
        return self.network.forward_step(self._input, update_state=update_state)[0]

    def _take(self, number: int) -> None:
        self._newest = number
        self._read += 1

    def _memory(self) -> dict[str, Any]:
        return {"read": self._read, "newest": self.vocabulary.tokens[self._newest]}

    def _recall(self, memory: Mapping[str, Any] | None) -> None:
        memory = {"read": 0, "newest": LINE_END} if memory is None else memory
        self._newest = self.vocabulary.tokens.index(memory["newest"])
        self._read = int(memory["read"])
