"""Everything that touches Lightning."""

from .learner import Learner, Phase
from .loops import quiet, stream_test_split
from .team import Team

__all__ = ["Learner", "Phase", "Team", "quiet", "stream_test_split"]
