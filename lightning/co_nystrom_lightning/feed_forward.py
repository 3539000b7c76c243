"""The model without attention, which shows what attention adds."""

from torch import Tensor, nn

from co_nystrom.deploy import Graph, Tokens, lowering_rule


class FeedForwardStack(nn.Module):
    """`CoEncoder`'s layers less their attention, on `(tokens, width)`. Each token stands alone."""

    def __init__(self, width: int, layers: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.layers = nn.ModuleList(
            nn.Sequential(
                nn.LayerNorm(width),
                nn.Linear(width, hidden),
                nn.GELU(),
                nn.Dropout(dropout),
                nn.Linear(hidden, width),
                nn.Dropout(dropout),
            )
            for _ in range(layers)
        )

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.layers:
            x = x + layer(x)
        return x

    def clip(self, x: Tensor) -> Tensor:
        """The same on `(B, width, T)`."""
        return self(x.mT).mT


@lowering_rule(FeedForwardStack)
def _lower(stack: FeedForwardStack, graph: Graph, x: Tokens) -> Tokens:
    for layer in stack.layers:
        x = graph.reduce("sum", [x, graph.lower(layer, x)])
    return x
