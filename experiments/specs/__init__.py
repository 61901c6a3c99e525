"""Parses this app's input. An experiment's own file is parsed by `turnwell.experiments`, which the client shares.

These modules may import the specs of the apps below, and no other package of this app.
"""
