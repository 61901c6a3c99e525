"""The agent runs beside every worker. It restores the worker's files, stores them, and stops its program.

In a pod the agent is a second container (`pod.py`), and on the local backend a part of the supervisor. Start with
`agent.py`. A save goes from `scanner.py` through `review.py` and `uploader.py`, under `saver.py`.

The agent runs in the helper image, on Python 3.11 or newer, so it imports only the standard library and this package.
"""
