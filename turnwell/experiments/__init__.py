"""Reads an experiment's file, in Determined's format. A preview needs no portal, so this is in the client."""
