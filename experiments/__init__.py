"""Hyperparameter searches, and what any workload reports: metrics, MLflow runs and registered models.

An experiment's trials are ordinary workloads. Start with `services.creation`, which makes the first trial, and
`controller.reconciler`, which does the rest. This app may import `workloads` and the apps below it.
"""
