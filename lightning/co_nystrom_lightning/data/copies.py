"""Keeps what a model is scored on out of what it learns from."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

from ..errors import UsageError
from ..tables.errors import count

Item = TypeVar("Item")


def without_copies(
    splits: Mapping[str, Sequence[Item]],
    key: Callable[[Item], Hashable],
    name: Callable[[Item], object],
    unit: str,
    notes: list[str],
) -> dict[str, list[Item]]:
    """The test split whole, validation without its items, and training without those of either.

    Args:
        splits: The items of `train`, `validation` and `test`. Any may be absent.
        key: The same for an item and its copy.
        name: What a note calls an item.
        unit: What a note calls any item.
        notes: Gets a line for each split that loses some.

    Examples:
        >>> without_copies({"train": "abc", "validation": "bc", "test": "c"}, str, str, "row", [])
        {'test': ['c'], 'validation': ['b'], 'train': ['a']}
    """
    kept: dict[str, list[Item]] = {}
    held: dict[Hashable, Item] = {}
    for split in ("test", "validation", "train"):
        keyed = [(key(item), item) for item in splits.get(split, ())]
        kept[split] = [item for each, item in keyed if each not in held]
        if copies := [(item, held[each]) for each, item in keyed if each in held]:
            copy, original = map(name, copies[0])
            same = "" if copy == original else f", which is the same as {original}"
            notes.append(
                f"Left {count(len(copies), unit)} out of the {split} split, as copies of held-out "
                f"ones, such as {copy}{same}."
            )
        held = dict(keyed) | held
    return kept


def require_splits(splits: Mapping[str, Sequence[object]], data: object, notes: list[str]) -> None:
    """Raises `UsageError` if `without_copies` has emptied a split."""
    for split, items in splits.items():
        if not items:
            raise UsageError(f"{data} has only copies for the {split} split. {notes[-1]}")
