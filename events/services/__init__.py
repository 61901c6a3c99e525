"""This app's changes, and its periodic tasks (`sweep`). Start with `publishing`, which fans events out.

These modules may import every package of this app but `api` and `views`, and the apps below.
"""
