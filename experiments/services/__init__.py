"""What users and workloads do to experiments, runs and checkpoints. Start with `creation` and `control`.

These modules may import every package of this app but `api`, `views` and `mlflow`.
"""
