"""The site file: one document that describes pools, the organisation, roles and the catalog.

Start at `specs.py` for its sections, then read `apply.py` and `export.py`. An entry is saved by the same service as
its page uses. Several files become one in `file_sets.py`. `records.py` keeps what each has made, from which
`prune_plan.py` and `pruning.py` undo it. `drift.py` compares the site with the files.

This package may import every app and `portal.preview`.
"""
