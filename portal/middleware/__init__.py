"""Django middleware that applies to the whole portal. MIDDLEWARE in `portal/settings/base.py` gives the order.

Start at `requests.py`. All middleware must be synchronous (see `portal/server/handler.py`). It may import any app.
"""
