"""Lets a module of ours take the calls that were written for the module that it replaced."""

from typing import Any, NamedTuple

import continual as co
import torch
from torch import Tensor, nn

from co_nystrom.functional.capture import as_one_node, require, same
from co_nystrom.hooks import GLOBAL_TABLES
from co_nystrom.modules.attention import StreamingAttention
from co_nystrom.modules.base import State, StreamingModule
from co_nystrom.modules.calls import HookedModule, call_forward, streaming_call
from co_nystrom.nn import masks

_NOT_CAUSAL = "Expected no causal attention mask: the template was retroactive."
_NOT_SELF = "Expected self-attention, but `key` or `value` differs from `query`."


class Convention(NamedTuple):
    """How a module is called. The defaults are ours."""

    batch_first: bool = True
    channels_second: bool = True
    newest_only: bool = False  # whether `forward` answers for the last token alone
    with_weights: bool = False  # whether `forward` gives a pair

    def to_ours(self, clip: Tensor) -> Tensor:
        clip = clip.mT if self.channels_second else clip
        return (clip if self.batch_first else clip.transpose(0, 1)).mT

    def from_ours(self, output: Tensor) -> Tensor:
        """From `(B, C)`, with any axes of time after those."""
        output = output.movedim(1, -1)
        output = output if self.batch_first else output.movedim(0, -2)
        return (output.movedim(-1, 1) if self.channels_second else output).contiguous()


class Adapter(HookedModule):
    """Gives `module` the layout and the results of the original. The state is the module's."""

    _takes_turns = False  # The module does.

    def __init__(self, module: StreamingModule, convention: Convention) -> None:
        nn.Module.__init__(self)
        self.module, self.convention, self.training = module, convention, module.training

    def _clip(self, clip: Tensor, padding: Tensor | None, mask: Tensor | None, causal: bool) -> Any:
        batch_axis = 0 if self.convention.batch_first else 1
        x = self.convention.to_ours(clip.unsqueeze(batch_axis) if clip.ndim == 2 else clip)
        streams, steps = x.shape[0], x.shape[2]
        if causal and self.module._retroactive:
            raise ValueError(_NOT_CAUSAL)
        if mask is not None:
            attention = next(x for x in self.module.modules() if isinstance(x, StreamingAttention))
            asked = masks.asks_causal(mask, attention, streams, steps, steps)
            if self.module._retroactive and steps > 1:
                require(~asked, _NOT_CAUSAL)
        if padding is None:
            y = call_forward(self.module, x)
        else:  # Padding goes in as missing samples, and comes out as zeros.
            shape = (steps,) if clip.ndim == 2 else (streams, steps)
            real = masks.real_keys(padding, shape).view(streams, 1, steps)
            y = torch.where(real, call_forward(self.module, torch.where(real, x, torch.nan)), 0)
        y = self.convention.from_ours(y[:, :, -1:] if self.convention.newest_only else y)
        y = y.squeeze(batch_axis) if clip.ndim == 2 else y
        return (y, None) if self.convention.with_weights else y

    def _result(self, output: Tensor | None) -> Tensor | None:
        # Every layout has `(B, C)` alike.
        return output if output is None or output.ndim == 2 else self.convention.from_ours(output)

    def forward(
        self,
        src: Tensor,
        mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool | None = None,
    ) -> Tensor:
        if isinstance(src, torch.fx.Proxy):
            return as_one_node(self, src, mask, src_key_padding_mask, is_causal)
        return self._clip(src, src_key_padding_mask, mask, bool(is_causal))

    def forward_step(self, input: Tensor, update_state: bool = True) -> Tensor | None:
        if self.training or self._forward_pre_hooks or self._forward_hooks or any(GLOBAL_TABLES):
            return self._hooked_step(input, update_state=update_state)
        return self._result(self.module.forward_step(input, update_state))

    @streaming_call
    def _hooked_step(self, input: Tensor, update_state: bool) -> Tensor | None:
        return self._result(self.module.forward_step(input, update_state))

    @streaming_call
    def forward_steps(
        self, input: Tensor, pad_end: bool = False, update_state: bool = True
    ) -> Tensor | None:
        clip = self.convention.to_ours(input)
        return self._result(self.module.forward_steps(clip, pad_end, update_state))

    def _forward_step(self, input: Tensor, prev_state: State | None = None) -> tuple[Tensor, State]:
        output, state = self.module._forward_step(input, prev_state)
        return self.convention.from_ours(output), state

    def get_state(self) -> State | None:
        return self.module.get_state()

    def set_state(self, state: State | None) -> None:
        self.module.set_state(state)

    def clean_state(self) -> None:
        self.module.clean_state()

    def warm_up(self, step_shape: list[int]) -> None:
        co.CoModule.warm_up(self.module, step_shape)

    receptive_field = property(lambda self: self.module.receptive_field)
    padding = property(lambda self: self.module.padding)
    _state_shape = property(lambda self: self.module._state_shape)
    _dynamic_state_inds = property(lambda self: self.module._dynamic_state_inds)

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value}" for name, value in self.convention._asdict().items())


class AttentionAdapter(Adapter):
    """An `Adapter` whose calls may name a key and a value, as long as they are the query."""

    def forward(  # type: ignore[override]
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = False,
        attn_mask: Tensor | None = None,
    ) -> Any:
        if isinstance(query, torch.fx.Proxy):
            return as_one_node(self, query, key, value, key_padding_mask, need_weights, attn_mask)
        if need_weights:
            raise ValueError("Expected `need_weights` to be False: a converted layer gives none.")
        return self._clip(_alone(query, key, value), key_padding_mask, attn_mask, False)

    def forward_step(  # type: ignore[override]
        self, query: Tensor, key: Any = None, value: Any = None, update_state: bool = True
    ) -> Tensor | None:
        return super().forward_step(_alone(query, key, value), update_state)

    def forward_steps(  # type: ignore[override]
        self,
        query: Tensor,
        key: Any = None,
        value: Any = None,
        update_state: bool = True,
        pad_end: bool = False,
    ) -> Tensor | None:
        return super().forward_steps(_alone(query, key, value), pad_end, update_state)


def _alone(query: Tensor, *others: object) -> Tensor:
    for other in others:
        if other is None or other is query:
            continue
        if not isinstance(other, Tensor) or other.shape != query.shape:
            raise ValueError(_NOT_SELF)
        require(same(other, query), _NOT_SELF)
    return query
