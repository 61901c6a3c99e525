"""`turnwell simulate`: the portal's own scheduler, run over a file of jobs.

Start with `replay.py`. `site.py`, `jobs.py` and `nodes.py` read its inputs, `figures.py` sums up its runs, and
`conclusion.py`, `descriptions.py`, `table.py`, `notes.py` and `report.py` show them. None of that needs a server, a
database or Django's settings, so it may import specs and `quotas.scheduler` but no models. The exceptions are
`history.py`, which reads the portal's past, and `api.py`, which exports it.
"""
