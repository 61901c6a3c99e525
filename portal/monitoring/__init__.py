"""What a process reports to its operator: health, Prometheus metrics and logs.

Start at `server.py`, which serves the monitor port. This package may import any app, except that `logs.py` is loaded
with the settings, before the apps are.
"""
