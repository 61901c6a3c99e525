"""Django's settings, which come from TURNWELL_* environment variables.

Start at `catalog.py`, which declares every variable. `base.py` holds what `production.py` and `demo.py` share.
These modules load before the apps do, so they import no models: only each other, `turnwell` and `workloads.backends`.
"""
