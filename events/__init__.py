"""Records what happens in the portal, and passes it on to scripts, webhooks and people.

An event takes this path:

1. `recording` inserts it, in the transaction of the change that it describes.
2. `services.positions` gives it a place in the feed once it has committed, and `services.feed` reads that feed.
3. `services.publishing` turns it into webhook deliveries and, through `notifying`, into notifications.
4. `sending` calls the webhooks, the mail server and Slack.

This app may import every app but `portal`. The apps below reach it only through their signals.
"""
