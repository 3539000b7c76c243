"""What is done to each module of a model: inference in the middle of training, and cleaning."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from torch import nn


@contextmanager
def evaluating(modules: Iterable[nn.Module]) -> Iterator[None]:
    """Put each of these modules in `eval()` mode for a while, and then back in its own."""
    training = [module for module in modules if module.training]
    for module in training:
        module.training = False
    try:
        yield
    finally:
        for module in training:
            module.training = True


def clean_each(modules: Iterable[Any]) -> None:
    for module in modules:  # Each of them, since `co.Conditional` does not pass this on.
        if hasattr(module, "clean_state"):
            module.clean_state()
