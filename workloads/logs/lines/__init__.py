"""Reads a stored log as the numbered lines that a terminal would show.

A line's number is the terminal's row. So a progress bar is one line however often it is drawn, and a number never
changes. `layout.py` puts bytes on lines, `rendering.py` turns one line's bytes into text, and `index.py` records which
parts hold which lines. Start with `reader.py`, which joins the three, or with `queries.py`, which answers requests.
"""
