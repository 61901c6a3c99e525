"""The server's commands, which `turnwell` offers where the portal is installed.

Start at `production.py` or `demo.py`. The CLI imports this package every time that it starts, so these modules import
Django and the apps only inside functions.
"""

from portal.commands import backups, processes, production
from portal.commands.demo import demo
from portal.commands.doctor import doctor
from portal.commands.simulate import simulate

COMMANDS = [demo, simulate, *production.COMMANDS, doctor, *backups.COMMANDS]

for _command in COMMANDS:
    assert _command.callback
    _command.callback = processes.report_database_outage()(_command.callback)
