"""Text files, and the vocabulary that turns their tokens into numbers."""

from .files import EncodingError, read_lines, read_text
from .splits import SPLITS, cut_splits, find_splits, named_splits, read_split_texts, refuse_shares
from .vocabulary import UNKNOWN, Vocabulary

__all__ = [
    "SPLITS",
    "UNKNOWN",
    "EncodingError",
    "Vocabulary",
    "cut_splits",
    "find_splits",
    "named_splits",
    "read_lines",
    "read_split_texts",
    "read_text",
    "refuse_shares",
]
