"""Accuracy against distance, as a run keeps it in `plots/recall.json`."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...errors import UsageError
from ...storage import FORMAT_VERSION, read_json, write_json
from .config import RecallConfig

_FILE = "recall.json"


class Curve(NamedTuple):
    config: RecallConfig
    accuracies: list[float]  # from a distance of 1 segment on
    reach: int | None  # the receptive field in steps, if it has a bound


def write_curves(curves: Mapping[str, Curve], folder: Path) -> None:
    """Saves the variants of one run."""
    first = next(iter(curves.values()))
    record = {
        "format_version": FORMAT_VERSION,
        "config": first.config.settings(),
        "reach": first.reach,
        "accuracies": {variant: curve.accuracies for variant, curve in curves.items()},
    }
    write_json(folder / _FILE, record)


def read_curve(folder: Path, variant: str) -> Curve:
    path = folder / _FILE
    if not path.exists():
        raise UsageError(f"{path} is missing: `co-nystrom evaluate` writes it")
    record = read_json(path)
    try:
        config = RecallConfig.from_dict(record["config"])
        shares = [float(share) for share in record["accuracies"][variant]]
        if len(shares) != config.segments:
            raise ValueError("not one accuracy for each distance")
        return Curve(config, shares, None if record["reach"] is None else int(record["reach"]))
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UsageError(f"{path} is damaged: `co-nystrom evaluate` renews it") from error
