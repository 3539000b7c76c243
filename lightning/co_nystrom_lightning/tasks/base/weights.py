"""Reads the weights of a trained variant."""

from pathlib import Path

from safetensors import SafetensorError, safe_open
from torch import nn

from ...errors import UsageError
from ...storage import check_version


def load_weights(network: nn.Module, path: Path, prefix: str = "") -> None:
    """Gives a network the weights of a variant's file, or those whose names have a prefix."""
    try:
        with safe_open(path, framework="pt") as file:
            check_version((file.metadata() or {}).get("format_version"), path)
            keys = [key for key in list(file.keys()) if key.startswith(prefix)]
            network.load_state_dict({k.removeprefix(prefix): file.get_tensor(k) for k in keys})
    except SafetensorError as error:
        raise UsageError(f"{path} is damaged: {error}") from error
    except UsageError:
        raise
    except (RuntimeError, ValueError) as error:
        raise UsageError(f"{path} does not fit the model.json beside it: {error}") from error
