"""A Keras Trial class as it would be written for Determined, on made-up pictures."""

import numpy as np
from determined.keras import TFKerasTrial
from tensorflow import keras


def pictures(count, seed):
    dice = np.random.default_rng(seed)
    labels = dice.integers(0, 4, count)
    return (dice.normal(0, 0.3, (count, 16)) + np.eye(16)[labels]).astype("float32"), labels


class FashionMNISTTrial(TFKerasTrial):
    def __init__(self, context):
        self.context = context

    def build_model(self):
        layers = [
            keras.Input((16,)),
            keras.layers.Dense(self.context.get_hparam("dense1"), "relu"),
            keras.layers.Dense(4),
        ]
        model = self.context.wrap_model(keras.Sequential(layers))
        model.compile(
            optimizer=self.context.wrap_optimizer(keras.optimizers.legacy.Adam()),
            loss=keras.losses.SparseCategoricalCrossentropy(from_logits=True),
            metrics=[keras.metrics.SparseCategoricalAccuracy(name="accuracy")],
        )
        return model

    def build_training_data_loader(self):
        return pictures(3200, 0)

    def build_validation_data_loader(self):
        return pictures(320, 1)
