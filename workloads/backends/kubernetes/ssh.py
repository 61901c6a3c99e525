"""What lets a launcher log in to its workers with the image's own ssh and sshd, as root or not."""

from workloads.backends.kubernetes.scripts import SCRATCH, SSH_FILES

PORT = 2222
HOSTFILE = "/etc/mpi/hostfile"
# Which of `files` is mounted where. DeepSpeed looks in /job.
PLACES = (
    ("sshd_config", "/etc/ssh/sshd_config"),
    ("ssh_config", "/etc/ssh/ssh_config"),
    ("hostfile", HOSTFILE),
    ("hostfile", "/job/hostfile"),
)
NAMES = ("key", "authorized_keys", "known_hosts", "session", "sshd_config", "ssh_config", "hostfile")

_SSHD_CONFIG = f"""\
Port {PORT}
HostKey {SCRATCH}/key
AuthorizedKeysFile {SSH_FILES}/authorized_keys
PidFile none
StrictModes no
UsePAM no
PasswordAuthentication no
PermitRootLogin prohibit-password
MaxStartups 200
LogLevel ERROR
ForceCommand /bin/sh {SSH_FILES}/session
"""

# A login would otherwise lose the container's variables and its working folder.
_SESSION = f"""\
. {SCRATCH}/env
cd "$TURNWELL_FOLDER"
exec "${{SHELL:-/bin/sh}}" -c "${{SSH_ORIGINAL_COMMAND:-exec sh}}"
"""


def files(hosts: list[str], slots: int) -> dict[str, str]:
    """One new key serves as the hosts' and as the user's. Only this attempt's pods ever hold it."""
    from cryptography.hazmat.primitives import serialization as formats
    from cryptography.hazmat.primitives.asymmetric import ec

    key = ec.generate_private_key(ec.SECP256R1())
    private = key.private_bytes(formats.Encoding.PEM, formats.PrivateFormat.OpenSSH, formats.NoEncryption()).decode()
    public = key.public_key().public_bytes(formats.Encoding.OpenSSH, formats.PublicFormat.OpenSSH).decode()
    ssh_config = f"""\
Host {hosts[0].rpartition(".")[2]}-*
  Port {PORT}
  IdentityFile {SCRATCH}/key
  HostKeyAlias turnwell
  UserKnownHostsFile {SSH_FILES}/known_hosts
  StrictHostKeyChecking yes
  CheckHostIP no
  BatchMode yes
  ConnectionAttempts 10
  ServerAliveInterval 60
"""
    hostfile = "".join(f"{host} slots={slots}\n" for host in hosts)
    texts = private, f"{public}\n", f"turnwell {public}\n", _SESSION, _SSHD_CONFIG, ssh_config, hostfile
    return dict(zip(NAMES, texts, strict=True))
