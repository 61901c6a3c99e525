"""The server's commands. Django is imported only once one of them runs."""

from portal.commands.demo import demo
from portal.commands.production import migrate, serve, sign_in_link, watch, worker
from portal.commands.simulate import simulate

COMMANDS = [demo, simulate, migrate, serve, worker, watch, sign_in_link]
