"""When somebody leaves: all that is theirs, to hand over or to stop."""
