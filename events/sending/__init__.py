"""Calls receivers: webhooks, and people's email and Slack."""
