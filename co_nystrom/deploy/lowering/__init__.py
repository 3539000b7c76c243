"""Turns a module graph into a plan of native operations, by one rule per kind of layer."""

from co_nystrom.deploy.frozen import streaming, tokenwise  # noqa: F401
from co_nystrom.deploy.lowering import converted, host  # noqa: F401
from co_nystrom.host_layers import containers  # noqa: F401
