"""What tells one model from another: its architecture, and a digest of its weights.

Both are stored in state files, so what they give for a model must stay the same in later releases.
"""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from co_nystrom.deploy.state.options import options_of
from co_nystrom.deploy.state.walk import layers_of, walk

Architecture = dict[str, dict[str, Any]]


def architecture(model: nn.Module) -> Architecture:
    """By path, each layer's class, options and weights' shapes."""
    layers, described = {id(x.module): x for x in layers_of(model)}, {}
    for path, module, *_ in walk(model):
        layer = layers.get(id(module))
        weights = _own_weights(module, layer is None or layer.known)
        # Release 0.1.0 left out the modules that only hold others, so they have no "class".
        holds = not (layer or weights or next(module.children(), None) is None)
        entry = {"container" if holds else "class": type(module).__name__, **options_of(module)}
        if isinstance(module, nn.Sequential | nn.ModuleList):  # A layer may be there twice.
            first = {id(child): name for name, child in module.named_children()}
            entry["order"] = [first.get(id(child)) for child in module]
        described[path] = entry | {name: list(x.shape) for name, x in weights.items()}
    return json.loads(json.dumps(described, default=int))


def difference(saved: Architecture, own: Architecture) -> str | None:
    """The first way in which two architectures differ, in words."""
    # Inner layers first, since they tell more than the order of their container does.
    for path in sorted({**saved, **own}, key=lambda path: "container" in own.get(path, {})):
        where = f"layer '{path}'" if path else "the top layer"
        there, here = saved.get(path, {}), own.get(path, {})
        if there.get("class") != here.get("class"):
            kinds = [entry.get("class", "absent") for entry in (there, here)]
            return f"{where} is {kinds[0]} there, and {kinds[1]} here"
        # An option that only one side knows is another release's. Weights are in the digest.
        for name in (name for name in there if name in here and there[name] != here[name]):
            return f"{where} has {name} {there[name]} there, and {here[name]} here"
    return None


def weights_digest(model: nn.Module) -> str:
    """SHA-256 of the parameters and saved buffers, with floats as float32."""
    foreign = {id(layer.module) for layer in layers_of(model) if not layer.known}
    weights = {
        f"{place.path}.{name}": x.float() if x.is_floating_point() else x
        for place in walk(model)
        for name, x in _own_weights(place.module, id(place.module) not in foreign).items()
    }
    return digest(weights)


def digest(tensors: Mapping[str, Tensor], text: str = "") -> str:
    """SHA-256 of a text, and of each tensor's name, shape and bytes, in the order of the names."""
    total = hashlib.sha256(text.encode())
    for name in sorted(tensors):
        tensor = tensors[name].detach().cpu().contiguous()
        total.update(f"{name}{list(tensor.shape)}".encode())
        if tensor.numel():
            total.update(tensor.view(-1).view(torch.uint8).numpy().data)
    return total.hexdigest()


def _own_weights(module: nn.Module, with_buffers: bool) -> dict[str, Tensor]:
    """A user's stateful layer may keep its state in saved buffers, which are then left out."""
    found: dict[str, Tensor | None] = dict(module._parameters)
    if with_buffers:
        unsaved = module._non_persistent_buffers_set
        found |= {name: x for name, x in module._buffers.items() if name not in unsaved}
    # A module may save a note on its weights, and stand-ins for weights that read as `None`.
    notes = getattr(module, "_beside_weights", ())
    return {
        k: x
        for k, x in found.items()
        if k not in notes and x is not None and getattr(module, k) is not None
    }
