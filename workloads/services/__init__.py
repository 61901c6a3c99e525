"""The changes that people make: each authorizes, locks, checks, saves and writes its audit entry in one transaction.

Start with `submission.py`, which has `workload_builder.py` turn a spec into a workload, and then `control.py`. The API
and the pages call the same services. The package may import all of `workloads` but `views`, `api` and `periodic`.
"""
