"""The files that let a launcher log in to its workers with the image's own ssh and sshd, as root or not."""

from workloads.backends.kubernetes.scripts import SCRATCH_DIR, SSH_DIR

PORT = 2222
HOSTFILE = "/etc/mpi/hostfile"
FILE_NAMES = ("key", "authorized_keys", "known_hosts", "session", "sshd_config", "ssh_config", "hostfile")
# The files that are also mounted where programs expect them. DeepSpeed looks in /job.
FILE_MOUNTS = (
    ("sshd_config", "/etc/ssh/sshd_config"),
    ("ssh_config", "/etc/ssh/ssh_config"),
    ("hostfile", HOSTFILE),
    ("hostfile", "/job/hostfile"),
)

_SSHD_CONFIG = f"""\
Port {PORT}
HostKey {SCRATCH_DIR}/key
AuthorizedKeysFile {SSH_DIR}/authorized_keys
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
PermitRootLogin prohibit-password
MaxStartups 200
LogLevel ERROR
ForceCommand /bin/sh {SSH_DIR}/session
"""

# Without this script, a login would lose the container's variables and its working folder.
_SESSION_SCRIPT = f"""\
. {SCRATCH_DIR}/env
cd "$TURNWELL_FOLDER"
exec "${{SHELL:-/bin/sh}}" -c "${{SSH_ORIGINAL_COMMAND:-exec sh}}"
"""


def generate_files(hosts: list[str], slots: int) -> dict[str, str]:
    """The content of each of FILE_NAMES. One new key is both the hosts' and the user's, and only this attempt's."""
    from cryptography.hazmat.primitives.asymmetric import ec
    from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat, PublicFormat

    key = ec.generate_private_key(ec.SECP256R1())
    private_key = key.private_bytes(Encoding.PEM, PrivateFormat.OpenSSH, NoEncryption()).decode()
    public_key = key.public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH).decode()
    job_name = hosts[0].rpartition(".")[2]
    ssh_config = f"""\
Host {job_name}-*
  Port {PORT}
  IdentityFile {SCRATCH_DIR}/key
  HostKeyAlias turnwell
  UserKnownHostsFile {SSH_DIR}/known_hosts
  StrictHostKeyChecking yes
  CheckHostIP no
  BatchMode yes
  ConnectionAttempts 10
  ServerAliveInterval 60
"""
    return {
        "key": private_key,
        "authorized_keys": f"{public_key}\n",
        "known_hosts": f"turnwell {public_key}\n",
        "session": _SESSION_SCRIPT,
        "sshd_config": _SSHD_CONFIG,
        "ssh_config": ssh_config,
        "hostfile": "".join(f"{host} slots={slots}\n" for host in hosts),
    }
