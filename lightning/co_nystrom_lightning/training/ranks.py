"""One process's place among those that train a phase together."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from torch import distributed


class Rank(LightningEnvironment):
    """Tells Lightning that the processes exist, so that it does not run the command again.

    Args:
        index: This process's, from 0. The first is the one that writes files.
        meeting_place: A new file, through which the processes find each other.
    """

    def __init__(self, index: int, meeting_place: Path) -> None:
        super().__init__()
        self._index = index
        self._meeting_place = meeting_place

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return self._index

    def node_rank(self) -> int:
        return 0

    @contextmanager
    def joined(self, processes: int, device: torch.device) -> Iterator[None]:
        """Waits for the others, and shares the threads out among them."""
        threads = torch.get_num_threads()
        distributed.init_process_group(
            distributed.get_default_backend_for_device(device),
            store=distributed.FileStore(str(self._meeting_place), processes),
            rank=self._index,
            world_size=processes,
        )
        try:
            torch.set_num_threads(max(1, threads // processes))
            yield
        finally:
            torch.set_num_threads(threads)
            distributed.destroy_process_group()
