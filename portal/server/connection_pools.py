"""How many database connections each production process may open.

With one more each for leader election, two of every process fit in the 100 that PostgreSQL allows by default.
"""

WEB_CONNECTIONS = 20
DEFAULT_WORKER_THREADS = 8
WORKER_EXTRA_CONNECTIONS = 3  # beyond one for each thread
WATCH_CONNECTIONS = 3
SWEEP_CONNECTIONS = 6

_POOL_SIZES = WEB_CONNECTIONS, DEFAULT_WORKER_THREADS + WORKER_EXTRA_CONNECTIONS, WATCH_CONNECTIONS, SWEEP_CONNECTIONS
NEEDED_CONNECTIONS = 2 * sum(size + 1 for size in _POOL_SIZES)
