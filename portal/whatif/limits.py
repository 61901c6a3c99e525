"""The limits of what-if replays. The form and the manual state them."""

MAX_DAYS = 92
MAX_JOBS = 300_000
MAX_CHANGES = 100  # quotas
MAX_MINUTES = 20  # under the time after which a worker's task counts as stuck
MAX_RUNNING = 2  # in the whole site
MAX_UNFINISHED_PER_PERSON = 3
KEPT_DAYS = 90
