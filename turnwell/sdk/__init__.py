"""The implementation of `turnwell.Client`.

Start at `client.py`, which lists the collections. `resources.py` has their shared methods, and `connection.py` sends
every request. This package may import the rest of `turnwell`, except for `cli`.
"""
