"""Template tags and filters. Start at `display.py`, which is loaded in every template. They may import any app."""
