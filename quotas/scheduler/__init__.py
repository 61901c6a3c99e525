"""The scheduler. It is pure: a pool's state and its queue go in, and decisions with reasons come out."""
