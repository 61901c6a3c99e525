"""The routes under /api/v1/, and the conventions that they all share.

Start at `conventions.py`. The views themselves are in each app's `api` package. This package may import any app.
"""
