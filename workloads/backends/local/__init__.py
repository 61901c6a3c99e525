"""The backend for demos and tests. It runs each worker as a process of the user who started the portal.

It ignores images, and isolates nothing. Start with `backend.py`, which starts one `supervisor.py` for each worker. The
imports allowed here are those of `workloads.backends`.
"""
