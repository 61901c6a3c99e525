"""The pages, whose templates are in `templates/experiments/`. Start with `experiments`.

These modules may import every package of this app but `mlflow`.
"""
