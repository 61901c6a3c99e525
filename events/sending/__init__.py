"""Calls the outside world: webhooks (`deliveries`), and people's email and Slack (`messages`).

Start with `delivery_pool`, which runs both. These modules may import `events.notifying`, this app's models and specs,
and the apps below.
"""
