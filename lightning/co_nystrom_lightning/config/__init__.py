"""What describes a run: its keys, its choice of model, and the files that hold them."""

from .keys import Memory, RunConfig

__all__ = ["Memory", "RunConfig"]
