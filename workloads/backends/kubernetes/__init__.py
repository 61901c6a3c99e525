"""The backend that runs each attempt as a `batch/v1` Job, on stock Kubernetes.

Start with `backend.py`. `manifests.py` and `pods.py` build what is sent to the cluster, `status.py` reads what comes
back, and every call goes through `api.py`. The imports allowed here are those of `workloads.backends`.
"""
