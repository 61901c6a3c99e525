"""A secret as it is typed, pasted or piped in."""


def normalize_secret(text: str) -> str:
    """A token loses the line break that ended it. A text of several lines keeps that: OpenSSH needs it after a key."""
    bare = text.rstrip("\r\n")
    return text if "\n" in bare else bare


as_secret = normalize_secret  # MOVED
