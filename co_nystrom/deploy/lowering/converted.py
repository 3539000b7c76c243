"""Rules for the layers that `convert` puts around its modules."""

from co_nystrom.conversion.adapter import Adapter, AttentionAdapter
from co_nystrom.conversion.branches import HoldBack
from co_nystrom.deploy.frozen.graph import Graph, Tokens
from co_nystrom.deploy.frozen.rules import NoLowering, lowering_rule
from co_nystrom.deploy.lowering.host import skip

lowering_rule(HoldBack)(skip)


@lowering_rule(Adapter, AttentionAdapter)
def _adapter(adapter: Adapter, graph: Graph, x: Tokens) -> Tokens:
    y = graph.lower(adapter.module, x)
    if not isinstance(y, Tokens):  # Every layout has `(B, C)` alike, but not a window.
        raise NoLowering("it lays out a whole window")
    return y
