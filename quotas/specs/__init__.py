"""Parsed input about pools and quotas. The site file, the API and the forms all build these same pydantic models.

Start with `pools.py` and `branches.py`. A field's description is published in the API's reference and in the manual.
Specs import other specs and `turnwell`, and no Django, so that a replay can read them without a server.
"""
