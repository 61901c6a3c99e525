"""The site file: one document that describes pools, the organisation, roles and the catalog.

Start at `specs.py` for its sections, then read `apply.py` and `export.py`. An entry is saved by the same service as
its page uses. This package may import every app and `portal.preview`.
"""
