"""Inserts events. There is one module for each app whose signals become events: start with `workloads`.

All but `warnings` run inside the transaction of a change, so they read as little as they can. These modules may import
this app's models, specs and `notifying`, and the apps below.
"""
