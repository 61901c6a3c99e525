"""The rows of tests/portal/who_may.py for prices, usage and temporary quota."""

API = {}
PAGES = {}
