"""The rows of a live feed, put in order before a predictor sees them."""

from collections.abc import Callable
from typing import Any

__all__ = ["Answer", "Report"]

Answer = dict[str, Any]
Report = Callable[[str], None]
