"""Exact sliding-window attention."""

from co_nystrom.modules.window.module import CoWindowAttention

__all__ = ["CoWindowAttention"]
