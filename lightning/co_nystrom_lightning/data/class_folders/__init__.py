"""Labelled files of any kind: `find_files` labels them, and `read_splits` reads and splits them."""

from .layout import LabelledFile, LabelSource, Listing, find_files
from .splits import Example, Splits, check_shares, read_splits

__all__ = [
    "Example",
    "LabelSource",
    "LabelledFile",
    "Listing",
    "Splits",
    "check_shares",
    "find_files",
    "read_splits",
]
