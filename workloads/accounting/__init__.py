"""Accounts for GPU use: budgets, limits for each person, and usage reports.

All of it is derived from attempts, so there is no counter that could drift. Start with `ledger`, which has the SQL
that the rest builds on. This package may import `lifecycle`, `specs` and `models`, but not `scheduling` or above.
"""
