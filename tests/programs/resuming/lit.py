"""Lightning, as the manual shows it."""

import os

import lightning
import moments
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader, TensorDataset


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layers = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))

    def training_step(self, batch):
        moments.step(self.global_step)
        return torch.nn.functional.mse_loss(self.layers(batch[0]), batch[1])

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


folder = os.environ["TURNWELL_CHECKPOINT_DIR"]
torch.manual_seed(0)
inputs, model = torch.randn(32, 8), Model()
loader = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=8, num_workers=2)
trainer = lightning.Trainer(
    max_epochs=16,
    devices=int(os.environ.get("DEVICES", 1)),
    callbacks=[ModelCheckpoint(dirpath=folder, save_last=True)],
    enable_progress_bar=False,
)
trainer.fit(model, loader, ckpt_path="last")
print(f"rank {trainer.global_rank} of {trainer.world_size}")
moments.report(model.cpu())
