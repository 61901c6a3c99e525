"""The pages that span apps: the quota dashboard, the home page, usage and prices, and the first-run checklist.

Start at `urls.py`, then read `overview.py`. `api.py` gives scripts the same data. This package may import every app
and `portal.preview`; no app imports it.
"""
