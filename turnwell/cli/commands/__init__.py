"""The client's commands, one module for each subject. `turnwell/cli/groups.py` registers them.

The help of a command and of its options is also the manual's reference, so each text must stand by itself.
"""
