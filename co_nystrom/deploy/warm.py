"""Loading the kernels before the first real step."""

import torch
from torch import nn

from co_nystrom import arguments
from co_nystrom.deploy.state.layers import StreamingLayer
from co_nystrom.deploy.state.walk import layers_of, walk
from co_nystrom.modules.modes import evaluating


def warm_up(model: nn.Module, num_streams: int = 1) -> None:
    """Compile or load every kernel that the model's steps will take. Its state stays as it is.

    This is not the host's `model.warm_up(step_shape)`, which feeds zeros into the state.

    Args:
        model: Any graph of continual modules. A frozen one has its kernels already.
        num_streams: The size of the batch to come, for layers that are still clean.
    """
    arguments.whole("num_streams", num_streams)
    with evaluating(place.module for place in walk(model)), torch.no_grad():
        for layer in layers_of(model):
            module = layer.module
            if isinstance(layer, StreamingLayer) and not layer.frozen and module._can_bind():
                streams = layer.streams(module._stored()) or num_streams
                last_path = module.last_path
                x = torch.zeros(streams, module._channels, dtype=torch.float32, device="cpu")
                module.forward_step(x, update_state=False)
                module.last_path = last_path
