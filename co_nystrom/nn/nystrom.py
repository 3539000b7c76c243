"""Nyström attention on whole sequences."""

import torch
from torch import Tensor, nn

from co_nystrom import arguments
from co_nystrom.arguments import Output
from co_nystrom.functional.precision import full_precision, widen
from co_nystrom.modules.nystrom import functional as nystrom
from co_nystrom.modules.stateful import new_state
from co_nystrom.nn.base import DropIn, Source
from co_nystrom.nn.call import Form


class NystromAttention(DropIn):
    """`nn.MultiheadAttention` through m landmarks, at a cost that is linear in the length.

    Per head, with landmarks Q̃ and K̃ that are the means of m segments of the sequence:

        Y = softmax(s·Q·K̃ᵀ) · pinv(softmax(s·Q̃·K̃ᵀ)) · softmax(s·Q̃·Kᵀ) · V

    A causal call is `CoNystromAttention` with continual landmarks. In cross-attention both Q̃ and
    K̃ are projected from the source. See Xiong et al., *Nyströmformer*, arXiv 2102.03902. Unlike
    there, any length will do, and no sequence of a batch affects another.

    Args:
        embed_dim: Channels, C.
        num_heads: Heads, H, which must divide C.
        sequence_len: The window of causal calls, which sets the length of their segments. They
            and `co.continual` need it.
        num_landmarks: Landmarks, m. It must be given.
        output: The output mode of the module that `co.continual` gives.
        pinv_iterations: Rounds of the iterative pseudo-inverse. `None` takes the exact one.
        conv_kernel_size: Taps of Nyströmformer's convolution of each head's values. It is causal
            in a causal call, and otherwise centred, so odd. Cross-attention can't have one.
        newton_schulz: Newton–Schulz iterations on each head's output, as in `NSAttention`.
        bias: Whether the projections have biases.
        dropout: Of a query's weights over the landmarks, in training.
        batch_first: With `False`, inputs and outputs are `(tokens, B, C)`.
        self_attention: Whether a call with as many queries as keys is self-attention or
            cross-attention. With `None` it is self-attention if `query` equals `key`.
        device: Of the parameters.
        dtype: Of the parameters.

    Examples:
        >>> attention, x = NystromAttention(16, 2, num_landmarks=4), torch.randn(3, 50, 16)
        >>> attention(x, x, x)[0].shape
        torch.Size([3, 50, 16])
    """

    conv_weight: nn.Parameter | None

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        sequence_len: int | None = None,
        num_landmarks: int | None = None,
        *,
        output: Output = "single",
        pinv_iterations: int | None = 6,
        conv_kernel_size: int | None = None,
        newton_schulz: int = 0,
        bias: bool = True,
        dropout: float = 0.0,
        batch_first: bool = True,
        self_attention: bool | None = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        sizes = embed_dim, num_heads, sequence_len
        calls = batch_first, self_attention
        super().__init__(*sizes, output, newton_schulz, bias, dropout, *calls, device, dtype)
        self.num_landmarks = self._within_window("num_landmarks", num_landmarks)
        if pinv_iterations is not None:
            pinv_iterations = arguments.whole("pinv_iterations", pinv_iterations, least=0)
        self.pinv_iterations = pinv_iterations
        self.conv_kernel_size = conv_kernel_size
        self.register_parameter("conv_weight", None)
        if conv_kernel_size is not None:
            taps = self._within_window("conv_kernel_size", conv_kernel_size)
            if output == "retroactive":
                self._check_conv("bidirectional")
            self.conv_weight = nn.Parameter(self.in_proj_weight.new_empty(self.num_heads, taps))
            nn.init.uniform_(self.conv_weight, -(taps**-0.5), taps**-0.5)

    def _within_window(self, name: str, value: object) -> int:
        if self.sequence_len is None:
            return arguments.whole(name, value)
        return arguments.at_most(name, value, "sequence_len", self.sequence_len)

    def _check_conv(self, form: Form) -> None:
        taps = self.conv_kernel_size
        if taps is not None and form == "bidirectional" and taps % 2 == 0:
            raise ValueError(f"Expected an odd `conv_kernel_size` to centre, but got {taps}.")
        if taps is not None and form == "cross":
            raise ValueError(
                f"Expected no `conv_kernel_size` in cross-attention, but got {taps}. If this is "
                "self-attention on a `query` and a `key` that differ, set `self_attention=True`."
            )

    def _attend(self, q: Tensor, source: Source, form: Form, dropout: float) -> Tensor:
        self._check_conv(form)
        if form == "causal" and self.sequence_len is None:
            raise ValueError(
                "Expected a `sequence_len` for a causal call, but it is None. It sets the length "
                "of the landmarks' segments: give the length of the longest sequence, or a window."
            )
        m, steps, count = self.num_landmarks, q.shape[2], source.count
        if form == "cross":  # The landmarks are the means of the queries that come first.
            q = torch.cat([*self._project(source.x), q], 2)
        q, k, v = widen(q), widen(source.k), widen(source.v)
        conv = None if self.conv_weight is None else widen(self.conv_weight)
        options = nystrom.Options(form != "causal", self.pinv_iterations, dropout, conv)
        with full_precision(q):
            if form != "causal":
                return nystrom.nystrom_clip(q, k, v, count, m, options)[:, :, -steps:]
            n, heads, d = self.sequence_len, self.num_heads, self.head_dim
            assert n is not None
            shapes = [*((heads, length, d) for length in (1, n, n, m, m)), (heads, d), (heads, d)]
            state = nystrom.ContinualState(*new_state(q, q.shape[0], shapes))
            return nystrom.continual_steps(q, k, v, count, state, options)[0]

    def extra_repr(self) -> str:
        conv = "" if self.conv_weight is None else f", conv_kernel_size={self.conv_kernel_size}"
        return f"{super().extra_repr()}, num_landmarks={self.num_landmarks}{conv}"
