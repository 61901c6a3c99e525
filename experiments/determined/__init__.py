"""Runs code that was written for Determined, with the determined package of its own image and no master.

Start with `bridge`, the portal's side, which may import this app's models. `turnwell_determined` is copied into the
trial and runs on Python 3.8, so it may import only the standard library and determined.
"""
