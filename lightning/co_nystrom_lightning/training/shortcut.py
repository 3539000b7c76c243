"""A network that training enters by another way than a stream does."""

from typing import Any

from torch import Tensor, nn


class Shortcut(nn.Module):
    """Has the layers and the `state_dict` of a whole network, and the `forward` of a part.

    A forecast's batches have been through its fixed layers already, and a language model is
    trained on a sample of its vocabulary.
    """

    whole: Any
    part: Any

    def __init__(self, whole: nn.Module, part: nn.Module) -> None:
        vars(self).update(whole=whole, part=part)  # As children, they would rename the weights.
        super().__init__()
        self._modules = whole._modules

    @property
    def training(self) -> bool:
        return self.whole.training

    @training.setter
    def training(self, mode: bool) -> None:
        self.whole.training = mode

    @property
    def receptive_field(self) -> int:
        return self.whole.receptive_field

    def forward(self, inputs: Any) -> Tensor:
        return self.part(inputs)

    def forward_steps(self, inputs: Tensor) -> Tensor | None:
        return self.part.forward_steps(inputs)

    def clean_state(self) -> None:
        self.whole.clean_state()


def deployable(network: nn.Module) -> nn.Module:
    return network.whole if isinstance(network, Shortcut) else network
