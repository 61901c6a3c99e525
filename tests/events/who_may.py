"""The rows of tests/portal/who_may.py for events, webhooks and notifications."""

API = {}
PAGES = {}
