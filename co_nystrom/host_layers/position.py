"""The host's positional encoding."""

import continual as co
import torch
from torch import Tensor

from co_nystrom.host_layers.base import Answer, HostAdapter, Part, Resume
from co_nystrom.kernels.flow import Flow, Tokens
from co_nystrom.modules.base import State
from co_nystrom.modules.native import view


class Position(HostAdapter):
    kinds = (co.RecyclingPositionalEncoding,)

    def parts(self) -> list[Part]:
        return [range(self.layer.pe.num_embeddings)]

    def get(self) -> State:  # Its own `get_state` and `set_state` do nothing.
        return (self.layer.state_index,)

    def set(self, state: State) -> None:
        (self.layer.state_index,) = state

    def step(self, x: Tensor, resume: Resume) -> Answer:
        layer = self.layer
        (index,) = resume((torch.tensor(0, device=x.device),))
        return x + layer.pe(index[None]), None, ((index + 1) % layer.pe.num_embeddings,)

    def lower(self, flow: Flow, x: Tokens) -> Tokens:
        from co_nystrom.host_layers import kernel

        layer = self.layer
        table = flow.once(layer, lambda: layer.pe(torch.arange(layer.pe.num_embeddings)))
        flow.expect(x, table.shape[1])
        (index,) = self.carried(flow, [torch.tensor(0)])
        return flow.map(kernel.recycle_positions, x, index, view(table))
