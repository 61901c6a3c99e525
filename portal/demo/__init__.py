"""What only `turnwell demo` has: an example organisation with history and load, and a page to switch accounts.

Start at `organisation.py`. This package may import any app, except that `folder.py` runs before Django is set up.
"""
