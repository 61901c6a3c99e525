"""Decides who is notified of an event (`audiences`), and saves their messages. Start with `notifications`.

These modules may import this app's models and specs, and the apps below. They call nobody: `events.sending` does that.
"""
