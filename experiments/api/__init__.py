"""The REST API for experiments, checkpoints, runs and models. Start with `experiments`.

A view parses a spec and calls a service. These modules may import every package of this app but `views` and `mlflow`.
"""
