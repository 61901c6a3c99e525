"""Cleans up a secret that was typed, pasted or piped in."""


def normalize_secret(text: str) -> str:
    """Drops the line break after a one-line secret. A longer secret keeps it, since OpenSSH needs one after a key."""
    stripped = text.rstrip("\r\n")
    return text if "\n" in stripped else stripped
