"""The page and the API of what takes the room, and the warnings of storage limits.

The figures come from `workloads.selectors.storage_report`.
"""
