"""Runs each attempt as a `batch/v1` Job."""
