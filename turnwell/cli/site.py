from turnwell.cli.commands.site import format_difference as _difference  # noqa: F401  # MOVED
from turnwell.cli.commands.site import format_heading as _heading  # noqa: F401  # MOVED
