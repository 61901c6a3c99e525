import re


def guess_step(name: str) -> int | None:
    """The step that a checkpoint is shown with: the last whole number, but not that of .h5, fp16 or a shard.

    This is a guess, and nothing is erased on the strength of it.
    """
    not_steps = r"(\.[a-z][a-z0-9]*)+$|(?<![a-z])(fp|bf|int|(rank|shard)[-_]?)[0-9]+|[0-9]+[-_]of[-_][0-9]+"
    bare = re.sub(not_steps, "", name, flags=re.IGNORECASE)
    found = re.findall(r"(?<![0-9])(?<![0-9]\.)[0-9]{1,18}(?![0-9]|\.[0-9])", bare)
    return int(found[-1]) if found else None


number_in = guess_step  # MOVED
