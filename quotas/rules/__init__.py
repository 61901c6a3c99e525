"""Checks that quotas, policies and pools must pass. They raise errors and write nothing.

Start with `quota_tree.py`. These modules may import models and specs, but no service. The replay imports
`quota_tree.py` and a migration imports `temporary_cover.py`, so those two import no Django.
"""
