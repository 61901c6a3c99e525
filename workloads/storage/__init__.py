"""The portal's side of a job's files: where they are stored, which saves count, and what an attempt starts with.

Follow one save: `objects.py` takes its bytes, `saves.py` its manifest, and `commits.py` makes checkpoints of it.
`restores.py` hands them to the next attempt. `stores.py` says where a run's files are.

Within `workloads`, this package may import `lifecycle`, `signals`, `models`, `specs` and `backends`.
"""
