"""The REST API of the feed, webhooks, notifications and outbound calls. Start with `feed`.

A view parses a spec and calls a service. These modules may import every package of this app but `views`.
"""
