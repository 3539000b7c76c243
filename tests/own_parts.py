"""A user's own data, network and LightningModule, for the tests of the Lightning parts."""

import continual as co
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader, TensorDataset

from co_nystrom import CoCausalConv, CoEncoder, CoNystromAttention

QUIET = {"enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}


def trainer(*callbacks, **options):
    saves = any(isinstance(one, pl.callbacks.Checkpoint) for one in callbacks)
    options = {"logger": False, "enable_checkpointing": saves, **QUIET, **options}
    return pl.Trainer(callbacks=list(callbacks), **options)


def loader(clips=16, steps=24, batch_size=4, **options):
    phases = torch.linspace(0, 6, clips)[:, None, None]
    waves = torch.sin(0.4 * torch.arange(steps + 1) + phases)
    return DataLoader(TensorDataset(waves[:, :, :-1], waves[:, :, 1:]), batch_size, **options)


def body(config=None):
    return CoEncoder(CoNystromAttention(8, 2, 8, 2), 1, 8)


def network():
    torch.manual_seed(0)
    return co.Sequential(CoCausalConv(1, 8, 2), body(), CoCausalConv(8, 1, 1))


def attention(module):
    return next(layer for layer in module.modules() if isinstance(layer, CoNystromAttention))


def own_module(base=pl.LightningModule):
    """It has no `forward`, another name for its network, and a schedule for each group."""

    class Own(base):
        def __init__(self):
            super().__init__()
            self.net = network()

        def training_step(self, batch, index):
            return F.mse_loss(self.net(batch[0]), batch[1])

        def test_step(self, batch, index):
            pass

        def configure_optimizers(self):
            named = list(self.named_parameters())
            groups = [{"params": named[:1]}, {"params": named[:0:-1]}]
            optimizer = torch.optim.Adam(groups, 0.01)
            return [optimizer], [torch.optim.lr_scheduler.LambdaLR(optimizer, lambda i: 0.9**i)]

    return Own()
