"""The search box: finds pages, and whatever has a name or an id, among what the caller may see. Start with `finders`.

This package may import any app.
"""
