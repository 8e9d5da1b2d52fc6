# SPDX-License-Identifier: Apache-2.0
"""A small network under Lightning, with its loss in the progress bar."""

import os
import sys

import lightning
import torch
from lightning.pytorch.callbacks import TQDMProgressBar
from torch import nn
from torch.utils.data import DataLoader

said = os.fdopen(os.dup(1), "w")
sys.stdout = open(os.devnull, "w")


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(*(nn.Linear(4096, 4096, device="cuda") for _ in range(3)))

    def training_step(self, batch, index):
        loss = self.layers(batch.repeat(256, 64)).mean()
        self.log("loss", loss, prog_bar=True)
        if index == 3:
            print("warm", file=said, flush=True)
        return loss

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


trainer = lightning.Trainer(
    accelerator="gpu",
    devices=1,
    max_epochs=-1,
    logger=False,
    enable_checkpointing=False,
    callbacks=[TQDMProgressBar()],
    default_root_dir=sys.argv[1],
)
trainer.fit(Model(), DataLoader(torch.zeros(100_000, 64), batch_size=8))
