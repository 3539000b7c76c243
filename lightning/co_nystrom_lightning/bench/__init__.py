"""`co-nystrom bench`: our speed as ratios to peers that are timed in the same run."""

from .report import run_bench

__all__ = ["run_bench"]
