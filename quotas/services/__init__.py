"""Every change to pools, quotas, loans and prices: authorized, made under the site's lock, and audited.

Start with `branches.py`, which saves a department or a project with its quotas, and `pools.py`. Services may import
selectors, rules, specs and models, but neither `api` nor `views`.
"""
