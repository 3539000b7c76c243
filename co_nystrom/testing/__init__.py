"""The conformance kit, and the float64 definitions that it holds the modules to."""

from co_nystrom.testing.conformance import ConformanceError, check_module
from co_nystrom.testing.definitions import define, definition

__all__ = ["ConformanceError", "check_module", "define", "definition"]
