"""The pages for webhooks, notifications and outbound calls. Their templates are in `templates/events/`.

A view parses a spec and calls a service. These modules may import every other package of this app.
"""
