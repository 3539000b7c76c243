"""Attention with bounded-memory control. Its torch forms are its `controls`."""

from co_nystrom.modules.abc.module import CoABC

__all__ = ["CoABC"]
