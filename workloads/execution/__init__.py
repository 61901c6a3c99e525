"""Takes an admitted attempt to its end: launches it, observes it, decides its outcome, and removes what it leaves.

Start with `reconciler.py`. `outcomes.py` says how an attempt ends, and `restarts.py` what then becomes of its workload.
Inside `workloads`, this package may import `selectors`, `scheduling` and the layers below them.
"""
