"""The agent runs beside every worker. It restores the worker's files, stores them, and stops its program.

In a pod it is a second container, and on the local backend a part of the supervisor. It runs in the helper image, so
it imports only the standard library and its own modules.
"""
