"""Compares workloads, be they plain ones or a search's trials.

Start at `comparisons.py`. `inputs.py` finds how the workloads differ, and `results.py` what they have reported.
"""
