"""Controls whose slots are weighted means over the whole stream, or over its last n tokens."""

from collections.abc import Iterable
from random import Random

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from co_nystrom import arguments
from co_nystrom.controls.base import Control
from co_nystrom.functional.precision import saturate

ACTIVATIONS = ("exp", "relu", "sigmoid")
# Under ReLU a score below this writes nothing, which keeps the logarithm's gradient finite.
FAINTEST = 1e-20
_PRIME = 2**31 - 1  # The product of two remainders fits in an int64.


class MLPControl(Control):
    """The paper's learned control: α = activation(W·x), and each slot divided by its sum of α.

    Args:
        activation: `"exp"`, `"relu"` or `"sigmoid"`. A slot whose sum is 0 is empty.

    Attributes:
        weight: W, `(H·m, C)`, head by head.
    """

    def __init__(self, activation: str = "exp") -> None:
        super().__init__()
        self.activation = arguments.choice("activation", activation, ACTIVATIONS)

    def build(self) -> None:
        self.weight = nn.Parameter(torch.empty(self.num_heads * self.num_slots, self.embed_dim))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)

    def forward(self, x: Tensor, keys: Tensor, positions: Tensor) -> Tensor:
        scores = F.linear(x, self.weight).to(keys.dtype)
        scores = saturate(scores)
        scores = scores.unflatten(2, (self.num_heads, self.num_slots)).transpose(1, 2)
        if self.activation == "relu":
            return torch.where(scores > FAINTEST, scores.clamp(min=FAINTEST).log(), -torch.inf)
        if self.activation == "sigmoid":
            # `logsigmoid` is exported as log(sigmoid), which is −∞ for a very low score.
            return -F.softplus(-scores, threshold=40)
        return scores

    def extra_repr(self) -> str:
        return f"activation={self.activation!r}"


class ClusterControl(Control):
    """Each key goes to its nearest centroid, and a slot is its members' mean.

    Attributes:
        centroids: A saved buffer, `(H, m, d)`. It is random until `fit_landmarks` sets it.
    """

    centroids: Tensor

    def build(self) -> None:
        shape = (self.num_heads, self.num_slots, self.head_dim)
        self.register_buffer("centroids", torch.empty(shape))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.centroids, std=self.head_dim**-0.5)

    def forward(self, x: Tensor, keys: Tensor, positions: Tensor) -> Tensor:
        centroids = self.centroids.to(keys.dtype)
        # Measured from their middle, an offset that all keys have costs no precision.
        middle = centroids.mean(1, keepdim=True)
        keys, centroids = keys.detach() - middle, centroids - middle
        nearness = keys @ centroids.mT - centroids.square().sum(-1).unsqueeze(1) / 2
        return self.one_slot(nearness.argmax(-1))


class RandomControl(Control):
    """A hash of its position sends each token to one slot, and a slot is its members' mean.

    Args:
        seed: Chooses the hash. It is an option, and is not in `state_dict()`.

    Attributes:
        salts: Three numbers drawn from the seed. Starting from the position, each in turn gives
            h ← (h + salt)⁵ mod (2³¹ − 1), which is a permutation. The slot is h mod m.
    """

    _fixed_options = (*Control._fixed_options, "seed")

    def __init__(self, seed: int = 0) -> None:
        super().__init__()
        self.seed = arguments.whole("seed", seed, least=0)
        draws = Random(self.seed)
        self.salts = tuple(int(draws.random() * _PRIME) for _ in range(3))

    def forward(self, x: Tensor, keys: Tensor, positions: Tensor) -> Tensor:
        hashed = positions % _PRIME
        for salt in self.salts:
            base = (hashed + salt) % _PRIME
            square = base * base % _PRIME
            hashed = square * square % _PRIME * base % _PRIME
        return self.one_slot(hashed[:, None] % self.num_slots)

    def extra_repr(self) -> str:
        return f"seed={self.seed}"


class GlobalControl(Control):
    """Chosen positions own a slot each, and other tokens write nothing.

    Args:
        positions: One for each slot, counted from 0. By default they are the first m.
    """

    def __init__(self, positions: Iterable[int] | None = None) -> None:
        super().__init__()
        self.positions: tuple[int, ...] | None = None
        if positions is None:
            return
        if not isinstance(positions, Iterable):
            raise TypeError(f"Expected `positions` to be integers, but got {positions!r}.")
        given = positions.tolist() if isinstance(positions, Tensor) else positions
        self.positions = tuple(arguments.whole("positions", p, least=0) for p in given)
        if len(set(self.positions)) < len(self.positions):
            raise ValueError(f"Expected distinct `positions`, but got {self.positions}.")

    def build(self) -> None:
        if self.positions is None:
            self.positions = tuple(range(self.num_slots))
        if len(self.positions) != self.num_slots:
            raise ValueError(
                f"Expected as many `positions` as `num_slots`, {self.num_slots}, "
                f"but got {len(self.positions)}."
            )

    def forward(self, x: Tensor, keys: Tensor, positions: Tensor) -> Tensor:
        owners = torch.tensor(self.positions, device=positions.device)
        return torch.where(positions[:, None, :, None] == owners, 0.0, -torch.inf)

    def extra_repr(self) -> str:
        return f"positions={self.positions}"
