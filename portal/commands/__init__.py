"""The server's commands. Django is imported only once one of them runs."""

from portal.commands.demo import demo
from portal.commands.production import clear_allow_list, migrate, rotate_keys, serve, sign_in_link, watch, worker
from portal.commands.simulate import simulate

COMMANDS = [demo, simulate, migrate, serve, worker, watch, sign_in_link, clear_allow_list, rotate_keys]
