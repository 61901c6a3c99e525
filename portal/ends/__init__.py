"""What happens when a department, a project or a role nears its end date, and when that comes.

`sweep.py` frees the quota and pauses the work. `notices.py` tells people, and `quotas/services/ends.py` has the dates.
"""
