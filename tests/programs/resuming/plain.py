"""Plain PyTorch, which saves in place and has no handler for SIGTERM."""

import os

import moments
import torch
from torch.utils.data import DataLoader, TensorDataset

place = os.path.join(os.environ["TURNWELL_CHECKPOINT_DIR"], "state.pt")
torch.manual_seed(0)
inputs = torch.randn(32, 8)
loader = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), batch_size=8, num_workers=2)
model = torch.nn.Sequential(torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1))
optimizer, first_epoch = torch.optim.Adam(model.parameters()), 0
if os.path.exists(place):
    state = torch.load(place)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    first_epoch = state["epoch"] + 1
for epoch in range(first_epoch, 16):
    for number, (batch, target) in enumerate(loader):
        moments.step(epoch * len(loader) + number)
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(model(batch), target).backward()
        optimizer.step()
    torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}, place)
moments.report(model)
