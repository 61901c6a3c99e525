from experiments.models.experiments import Experiment, Trial
from experiments.models.registry import Alias, RegisteredModel, Version
from experiments.models.runs import Chunk, Label, LoggedModel, Series

__all__ = [
    "Alias",
    "Chunk",
    "Experiment",
    "Label",
    "LoggedModel",
    "RegisteredModel",
    "Series",
    "Trial",
    "Version",
]
