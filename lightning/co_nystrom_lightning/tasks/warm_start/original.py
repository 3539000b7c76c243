"""Reads a pretrained model from the Hugging Face hub or from a folder. It runs none of its code."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...errors import UsageError, require
from ..text.encoder import Shape
from ..text.tokenizers import Pretrained
from .mapping import mapped, obstacle


class Original(NamedTuple):
    """A pretrained model, as the weights of a `MaskedModel` with exact attention."""

    shape: Shape
    weights: dict[str, Tensor]
    tokenizer: Pretrained

    def digest(self) -> str:
        checksum = hashlib.sha256()
        for tensor in self.weights.values():
            checksum.update(tensor.contiguous().numpy().data)
        return checksum.hexdigest()


def read_original(name: str) -> Original:
    """Raises `UsageError` if the model cannot be had, or does not fit our encoder."""
    require("transformers", "warm_start")
    if name.startswith((".", "/", "~")) and not Path(name).is_dir():
        raise UsageError(f"--pretrained {name} is not a folder")
    from transformers import AutoConfig, AutoModelForMaskedLM, AutoTokenizer

    with _reading(name):
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
    if reason := obstacle(config):  # Before the weights are downloaded.
        raise UsageError(f"--pretrained {name} cannot be mapped: {reason}")
    with _reading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        model, report = AutoModelForMaskedLM.from_pretrained(
            name,
            trust_remote_code=False,
            weights_only=True,
            dtype=torch.float32,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):
        raise UsageError(
            f"--pretrained {name} is not a whole masked-language model: it lacks {missing[0]}"
        )
    shape, weights = mapped(model)
    return Original(shape, weights, _tokenizer(tokenizer, shape, name))


def _tokenizer(theirs: Any, shape: Shape, name: str) -> Pretrained:
    marks = {
        "first": theirs.cls_token_id,
        "last": theirs.sep_token_id,
        "mask": theirs.mask_token_id,
    }
    special = sorted(set(theirs.all_special_ids))
    # From a folder with no tokenizer, transformers makes one of the special tokens alone.
    fits = len(special) < len(theirs) <= shape.vocabulary
    if not (fits and hasattr(theirs, "backend_tokenizer")) or None in marks.values():
        raise UsageError(f"--pretrained {name} has no tokenizer.json that fits its model")
    whole = theirs.backend_tokenizer.to_str()
    return Pretrained({"kind": "pretrained", **marks, "special": special, "json": whole})


@contextmanager
def _reading(name: str) -> Iterator[None]:
    """Mutes transformers' reports, and makes one line of whatever it raises."""
    from transformers.utils import logging

    level = logging.get_verbosity()
    logging.set_verbosity_error()
    if hide_bars := logging.is_progress_bar_enabled() and not sys.stderr.isatty():
        logging.disable_progress_bar()
    try:
        yield
    except Exception as error:  # The hub, safetensors, pickle and torch each have their own.
        reason = str(error).strip().partition("\n")[0] or type(error).__name__
        raise UsageError(f"--pretrained {name} cannot be read: {reason}") from error
    finally:
        logging.set_verbosity(level)
        if hide_bars:
            logging.enable_progress_bar()
