"""What the sweep and the watcher do for workloads: recover lost messages, keep deadlines, expire data, watch clusters.

Start with `sweep.py`, which lists the periodic tasks, or with `watcher.py`. Inside `workloads`, this package may
import everything but `api` and `views`.
"""
