"""Parses this app's input, and lists the types of event. Start with `event_types`.

These modules touch no database. They may import the specs of the apps below, and no other package of this app.
"""
