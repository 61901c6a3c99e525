"""A PyTorch Trial class as it would be written for Determined, on a made-up line."""

import os
import time

import torch
from determined import InvalidHP, pytorch


def loader(count, seed, batch_size):
    inputs = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
    data = torch.utils.data.TensorDataset(inputs, inputs @ torch.tensor([[1.0], [-2], [3], [0.5]]))
    return pytorch.DataLoader(data, batch_size=batch_size)


class LineTrial(pytorch.PyTorchTrial):
    def __init__(self, context):
        self.context = context
        if context.get_hparam("lr") <= 0:
            raise InvalidHP("A rate is above zero.")
        self.model = context.wrap_model(torch.nn.Linear(4, 1))
        self.optimizer = context.wrap_optimizer(torch.optim.SGD(self.model.parameters(), context.get_hparam("lr"), 0.5))

    def train_batch(self, batch, epoch_idx, batch_idx):
        if os.environ["TURNWELL_ATTEMPT"] == "1":
            time.sleep(self.context.get_data_config().get("pause", 0))
        loss = torch.nn.functional.mse_loss(self.model(batch[0]), batch[1])
        self.context.backward(loss)
        self.context.step_optimizer(self.optimizer)
        return {"loss": loss}

    def evaluate_batch(self, batch):
        return {"validation_loss": torch.nn.functional.mse_loss(self.model(batch[0]), batch[1])}

    def build_training_data_loader(self):
        return loader(112, 0, self.context.get_per_slot_batch_size())

    def build_validation_data_loader(self):
        return loader(32, 1, self.context.get_per_slot_batch_size())
