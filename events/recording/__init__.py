"""Writes events. All but `warnings` run inside the transaction of a change, so they read as little as they can."""
