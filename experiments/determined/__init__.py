"""Runs code that was written for Determined, with the determined package of its own image and no master."""
