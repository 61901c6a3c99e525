"""Calls to URLs that users have typed, guarded against server-side request forgery (SSRF).

Start at `ssrf.py`, which decides where a connection may go; `http_client.py` sends a webhook through it. This package
may import only the standard library and the client, `turnwell`.
"""
