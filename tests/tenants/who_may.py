"""The rows of tests/portal/who_may.py for tokens, people and signing in."""

API = {}
PAGES = {}
