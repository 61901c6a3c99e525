"""Read-only queries about pools and quotas. They may import models, rules and the scheduler, but no service.

Start with `pool_state.py`, which turns a pool's rows into the state that the scheduler works on.
"""
