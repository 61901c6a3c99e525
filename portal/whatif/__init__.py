"""What-ifs: replays of the portal's past with other quotas or more nodes, which say who gains and who loses.

Start at `services.py`, which saves the question. `runner.py` is the Celery task, and has `replay_process.py` run
`portal.simulator` in a process of its own. `answers.py` shows a reader their part of the answer. `remainder.py` says
what is left to do to make the change, and `follow_up.py` makes it or asks for it.
"""

REPLAY_TASK = "turnwell.what_if"
