"""Queries that change nothing: list filters, dependents, and the review of an experiment that awaits approval.

These modules may import this app's models, specs and `services.templates`, and the apps below.
"""
