"""The rules of a workload's life that every layer above shares: changing its state, stopping it, and its plan.

Start with `transitions.py`, the only writer of a workload's state, and then `stopping.py`. Inside `workloads`, this
package may import only `signals`, `models`, `specs` and `backends`.
"""
