from experiments.models.checkpoints import Checkpoint, Part
from experiments.models.experiments import Experiment, Trial
from experiments.models.registry import Alias, RegisteredModel, Version
from experiments.models.runs import Chunk, Label, LoggedModel, Run, Series

__all__ = [
    "Alias",
    "Checkpoint",
    "Chunk",
    "Experiment",
    "Label",
    "LoggedModel",
    "Part",
    "RegisteredModel",
    "Run",
    "Series",
    "Trial",
    "Version",
]
