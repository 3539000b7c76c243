"""The Compact Recurrent Transformer."""

from co_nystrom.modules.recurrent.module import CoCompactRecurrentBlock

__all__ = ["CoCompactRecurrentBlock"]
