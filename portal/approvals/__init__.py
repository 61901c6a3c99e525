"""The approvers' work queue, in which workloads, changes, experiments and requests for quota are decided together.

`work_queue.py` lists the requests and `decisions.py` decides them, each through its own app's service. This package may
import every app and `portal.preview`; no app imports it.
"""
