"""Freezing: a whole model as one plan of native operations."""

from co_nystrom.deploy.frozen.model import FrozenModel

__all__ = ["FrozenModel"]
