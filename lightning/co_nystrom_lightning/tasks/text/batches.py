"""Documents, as token numbers, in batches."""

from collections.abc import Sequence

import numpy as np
import torch

from ...data.class_folders.splits import Example
from ...data.lengths import ByLength
from ..base import Batch
from .encoder import Padded

Document = Example[np.ndarray]


def by_length(documents: Sequence[Document], batch_size: int) -> ByLength[Document, Batch]:
    return ByLength(documents, batch_size, lambda document: len(document.content), _batch)


def _batch(documents: Sequence[Document]) -> Batch:
    labels = torch.tensor([document.label for document in documents])
    return Batch(Padded.of([document.content for document in documents]), labels)
