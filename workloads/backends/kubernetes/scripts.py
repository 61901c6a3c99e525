"""The shell scripts of a pod's init containers. They need only sh."""

from shlex import quote

from turnwell.quantities import format_duration
from workloads.backends.agent.code import ARCHIVE
from workloads.backends.kubernetes import agent_bundle
from workloads.backends.plans import AttemptPlan

SCRATCH = "/run/turnwell"
SSH_FILES = "/run/turnwell-ssh"
LATE = 75  # the exit code of a launcher that has given up

_ARCHIVE = f"{agent_bundle.STATE_DIR}/{ARCHIVE}"
_HEAD = """\
set -e
trap 'exit 143' TERM
fail() { echo "$1" >/dev/termination-log; exit "${2:-1}"; }
"""
_NEEDS_SSHD = """\
command -v sshd >/dev/null || [ -x /usr/sbin/sshd ] ||
  fail "its image has no sshd, which MPI workers run. Install openssh-server in the image, or use framework: torch"
"""
_NEEDS_SSH = """\
command -v ssh >/dev/null || fail "its image has no ssh, which reaches the workers. Install openssh-client in the image"
"""
_SSH = f"""\
(umask 077; cat {SSH_FILES}/key >{SCRATCH}/key)
mkdir -p -m 755 {SCRATCH}/privsep
(export TURNWELL_FOLDER="$PWD"; unset NVIDIA_VISIBLE_DEVICES PWD OLDPWD; umask 077; export -p >{SCRATCH}/env)
"""
# ssh and sshd refuse to run as a user that has no name.
_PASSWD = f"""\
{{ echo "turnwell:x:$(id -u):$(id -g)::/tmp:/bin/sh"; cat /etc/passwd; }} >{SCRATCH}/passwd
"""
# A line through the pipe wakes it at once. Where the image cannot make one, it looks every second.
_AWAIT = f"""\
mkfifo {SCRATCH}/wake 2>/dev/null || true
exec 3<>{SCRATCH}/wake
until [ -e {SCRATCH}/go ]; do read -r line <&3 || sleep 1; done
"""


def set_up_ssh(plan: AttemptPlan, *, is_launcher: bool) -> str:
    script = _HEAD + (_NEEDS_SSH if is_launcher else _NEEDS_SSHD) + _SSH
    return script + (_PASSWD if plan.is_unprivileged else "")


def prepare(plan: AttemptPlan) -> list[str]:
    """It goes on once the portal has run `go`, which it does when every member has got this far."""
    return ["sh", "-c", f'{_HEAD}{_AWAIT}exec "$@"', "sh", *(agent_bundle.command("unpack") if plan.code else ["true"])]


def go(plan: AttemptPlan) -> str:
    """Takes the code on standard input. An archive that breaks off starts nothing."""
    receive = plan.code and f"cat >{_ARCHIVE} && [ $(wc -c <{_ARCHIVE}) -eq {plan.code.size} ] && "
    return f"[ -e {SCRATCH}/go ] || {{ {receive or ''}: >{SCRATCH}/go; }}; echo 1<>{SCRATCH}/wake"


def reach_workers(hostfile: str, seconds: int) -> str:
    """A name that resolves says nothing of sshd, so only a login counts."""
    gave_up = f"it could not log in to worker $worker within {format_duration(seconds)}: $said"
    return f"""{_HEAD}\
deadline=$(($(date +%s) + {seconds})) worker=0
while read -r host slots; do
  until said=$(ssh -n -o ConnectionAttempts=1 -o ConnectTimeout=60 "$host" true 2>&1); do
    [ "$(date +%s)" -lt $deadline ] || fail "{gave_up}" {LATE}
    sleep 1
  done
  worker=$((worker + 1))
done <{hostfile}
"""


def link_into(home: str, paths: dict[str, str]) -> str:
    """So that a tool that shows only the home folder shows the data too. A file of that name is left alone."""
    links = {quote(f"{home}/{name}"): quote(path) for name, path in paths.items()}
    return "".join(
        f"if [ -L {link} ] || [ ! -e {link} ]; then ln -sfn {path} {link} || true; fi\n" for link, path in links.items()
    )
