"""A pool's test: ordinary workloads that show whether work can run there, and what to change if it cannot.

`services.py` starts a test, with the checks that `planning.py` lists. From then on the sweep takes it further in
`runner.py`, from the database alone, so a restart of the portal loses nothing. One workload, `probe.py`, serves the
first four checks. The volume's check, that of sharing and each NCCL test have a workload of their own, and wait for
those four.
`judging.py` turns a workload into a verdict, with `basic_checks.py` and `nccl_checks.py` for what it has printed.
"""
