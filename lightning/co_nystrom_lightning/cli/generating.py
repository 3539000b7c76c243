"""The command that has a language model write. It checks its arguments before torch loads."""

import re
import sys
from collections.abc import Sequence
from typing import get_args

from ..errors import UsageError
from ..tasks.base import Weights
from ..terminal import discard_stdout, printable, say
from .flags import Flags
from .serving import open_model


def generate(arguments: Sequence[str]) -> None:
    flags = Flags("generate", "DIR")
    add = flags.parser.add_argument
    add("folder", metavar="DIR", help="A run of the task language, or a copy of its model folder.")
    add("--prompt", metavar="TEXT", default="", help="The text to go on from.")
    add("--tokens", metavar="N", type=int, default=200, help="How many words or characters.")
    add("--temperature", metavar="T", type=float, default=1.0, help="0 takes the likeliest token.")
    add("--top-k", metavar="K", type=int, help="Draw only among the K likeliest tokens.")
    add("--seed", metavar="S", type=int, help="Makes the text repeatable.")
    add("--weights", choices=get_args(Weights), default="float32", help="int8 rounds the matrices.")
    given = flags.parse(arguments)
    folder, prompt, weights = given.pop("folder"), given.pop("prompt"), given.pop("weights")
    from ..tasks.language.sampling import Sampling  # It brings NumPy, which `--help` must not.

    Sampling(**given)
    if sys.stdout is None:
        raise UsageError("generate needs a standard output")
    predictor = open_model(folder, None, weights)
    from ..tasks.language.predictor import LanguagePredictor

    if not isinstance(predictor, LanguagePredictor):
        raise UsageError(f"{folder} is not a language model: `co-nystrom run language` makes one")
    if unknown := predictor.unknown(prompt):
        say(f"Not in the vocabulary, so read as <unk>: {' '.join(map(repr, unknown))}")
    # A word brings its own space.
    piece = prompt.rstrip(" \t") if predictor.unit == "words" else prompt
    try:
        _write(piece)
        for piece in predictor.generate(prompt, **given):
            _write(piece)
        print(end="" if piece.endswith("\n") else "\n", flush=True)
    except BrokenPipeError:
        discard_stdout()


def _write(text: str) -> None:
    """A file gets the text as it is. A terminal would obey its control characters."""
    if sys.stdout.isatty():
        text = re.sub(r"[^\n\t]+", lambda line: printable(line[0]), text)
    print(text, end="", flush=True)
