"""The names and limits with which a client waits for a change. The portal's side is in `portal/live/`."""

WATCH_HEADER = "Turnwell-Watch"  # in a request, it asks for a version
VERSION_HEADER = "Turnwell-Version"
MAX_WAIT_SECONDS = 25  # Proxies commonly end a request that has been silent for 30 or 60 seconds.
