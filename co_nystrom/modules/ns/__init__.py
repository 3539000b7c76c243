"""NS-Attention. Every attention can take its transform, so the maths is in the shared packages."""

from co_nystrom.modules.ns.module import NSAttention

__all__ = ["NSAttention"]
