"""Reads and writes the files in volumes and buckets, behind the one interface in `protocol.py`.

`sources.py` picks the implementation for a data source. The imports allowed here are those of `workloads.storage`,
except in `tool.py`, which runs in a helper pod with the standard library alone.
"""
