"""As much of MLflow's REST API as its client needs to track, search and register, with that API's own errors.

Start with `urls` and `calls`. These modules may import every package of this app but `api` and `views`.
"""
