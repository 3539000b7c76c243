"""Finds a text's splits, and turns them into token numbers."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...data.texts.splits import SPLITS, cut_splits, find_splits, read_split_texts, refuse_shares
from ...data.texts.vocabulary import UNKNOWN, Vocabulary
from ...errors import UsageError
from .config import SHARES, LanguageConfig
from .tokens import LINE_END, tokenize


@dataclass(frozen=True)
class Corpus:
    """Three streams of token numbers. Each starts with a line end, from which its text follows.

    Attributes:
        digest: Identifies the tokens and their splits, however the files spell them.
        notes: Lines for the user: the files, the sizes and the share of unknown tokens.
    """

    vocabulary: Vocabulary
    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray
    digest: str
    notes: list[str]


def read_corpus(config: LanguageConfig) -> Corpus:
    """Reads one text file, or a folder with a file for each split.

    Raises:
        UsageError: The files are unreadable, ambiguous or too short.
    """
    files = find_splits(config.data_path)
    if tuple(config.split) != SHARES:
        refuse_shares(config.data_path, files)
    notes: list[str] = []
    read = read_split_texts(files, config.encoding, notes)
    files = {name: files[name] for name in read}
    texts = {name: _tokens(text, files[name], config) for name, text in read.items()}
    texts |= cut_splits(texts["train"], files, config.split)
    for name, tokens in texts.items():
        least = config.clip_length if name == "train" else 1
        if len(tokens) < least:
            raise UsageError(
                f"{files.get(name, files['train'])} leaves {len(tokens):,} {config.unit} for "
                f"the {name} split, which needs {least:,}: give a longer text"
            )

    # A text that marks no token as unknown teaches <unk> by the tokens that it has only once.
    least_count = 1 if UNKNOWN in texts["train"] else 2
    vocabulary = Vocabulary.count(texts["train"], config.vocabulary, least_count, [LINE_END])
    if vocabulary.tokens == [LINE_END, UNKNOWN]:
        hint = ": try --unit characters" if config.unit == "words" else ""
        raise UsageError(f"none of the {config.unit} in {files['train']} comes twice{hint}")
    train, validation, test = (
        np.array(vocabulary.encode([LINE_END, *texts[name]])) for name in SPLITS
    )
    digest = hashlib.sha256(repr([texts[name] for name in SPLITS]).encode()).hexdigest()
    sources = {name: files[name].name if name in files else "its end" for name in SPLITS}
    unknown = np.mean(test[1:] == vocabulary.encode([UNKNOWN])[0])
    notes += [
        "; ".join(f"{n}: {len(texts[n]):,} {config.unit} from {sources[n]}" for n in SPLITS) + ".",
        f"The vocabulary has {len(vocabulary):,}. {unknown:.1%} of the test split is {UNKNOWN}.",
    ]
    return Corpus(vocabulary, train, validation, test, digest, notes)


def _tokens(text: str, path: Path, config: LanguageConfig) -> list[str]:
    if not text.strip():
        raise UsageError(f"{path} holds no text")
    return tokenize(text.removesuffix(LINE_END) + LINE_END, config.unit)
