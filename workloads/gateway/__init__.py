"""The ASGI applications that lead into running workloads: workspaces' web tools, `exec` and `port-forward`.

They run outside Django's middleware, and check access themselves. Start with `tickets.py`, then `workspaces.py` for
browsers or `streams.py` for the CLI. Inside `workloads`, this package may import `execution` and the layers below it.
"""
