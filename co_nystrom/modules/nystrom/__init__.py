"""Continual Nyström attention."""

from co_nystrom.modules.nystrom.module import CoNystromAttention

__all__ = ["CoNystromAttention"]
