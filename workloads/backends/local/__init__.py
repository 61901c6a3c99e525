"""Runs each worker as a process of the user who started the portal. It ignores images, and isolates nothing."""
