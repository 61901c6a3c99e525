"""The way into running workloads: workspaces' web tools, `exec` and `port-forward`."""
