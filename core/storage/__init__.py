"""Plumbing for Django's `default_storage`, which keeps saved logs and code. It imports no app."""
