"""Hands out the client, as a wheel that is built from the code that this portal runs.

Start at `wheel.py`. This package may import any app.
"""
