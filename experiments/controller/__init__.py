"""The background work that runs an experiment's trials and deletes unwanted checkpoints. Start with `reconciler`.

These modules may import every package of this app but `api`, `views` and `mlflow`.
"""
