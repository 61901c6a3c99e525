"""Parses, stores, thins and expires the points of metrics. Start with `points`.

These modules may import this app's models and specs, and the apps below.
"""
