"""Parsed and validated input, as frozen pydantic models, and the table of a workload's states.

Start with `workloads.py`, where each field of a workload file is declared. Of this app, the package imports only
`backends`, so a spec never reads the database.
"""
