"""The host's pooling."""

import continual as co
import torch
from continual.pooling import _PoolNd
from torch import Tensor, nn

from co_nystrom.host_layers.base import (
    Answer,
    Block,
    HostAdapter,
    Part,
    Resume,
    counted,
    phases,
    require_constant_padding,
    timed,
    written,
    zeros,
)
from co_nystrom.kernels.flow import Flow, NoLowering, Tokens


class Pool(HostAdapter):
    kinds = (_PoolNd, co.AvgPool1d, co.MaxPool1d)

    def parts(self) -> list[Part]:
        layer = self.layer
        length = layer.dilation[0] * (layer.kernel_size[0] - 1) + 1
        return [Block((length, None), True), range(layer.kernel_size[0]), phases(layer, length)]

    def step(self, x: Tensor, resume: Resume) -> Answer:
        layer = self.layer
        frame = layer._spatial_pool_fn(x)
        if x.ndim > 2:  # ONNX's maximum passes over a NaN, and torch's does not.
            frame = torch.where(layer._spatial_pool_fn(x.isnan().to(x.dtype)) > 0, torch.nan, frame)
        buffer, index, phase = resume(layer.init_state(frame))
        frames = buffer = written(buffer, index, frame)
        index = (index + 1) % layer.kernel_size[0]
        if layer.dilation[0] > 1:
            frames = buffer.index_select(
                0, (layer._frame_index_selection + index) % buffer.shape[0]
            )
        if isinstance(layer._temporal_pool_fn, nn.AdaptiveAvgPool1d):
            y = frames.mean(0)
        else:
            y = frames.amax(0) + torch.where(frames.isnan(), frames, 0).sum(0)
        return y, phase == layer.stride[0] - 1, (buffer, index, counted(phase, layer.stride[0]))

    def lower(self, flow: Flow, x: Tokens) -> Tokens:
        from co_nystrom.host_layers import kernel

        layer = self.layer
        if self.kind is _PoolNd:
            return super().lower(flow, x)
        require_constant_padding(layer)
        if layer.dilation[0] != 1:
            raise NoLowering("it is dilated")
        state = self.carried(flow, layer.init_state(zeros(flow, x.channels)))
        largest = int(self.kind is co.MaxPool1d)
        return timed(kernel.pool, flow, x, x.channels, *state, int(layer.stride[0]), largest)
