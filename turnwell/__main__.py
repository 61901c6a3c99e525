"""The entry point of the `turnwell` command."""

import gc


def start() -> None:
    """Runs the command. Garbage collection is off during its imports, where it would slow the start by a fifth."""
    gc.disable()
    from turnwell.cli import main

    gc.freeze()
    gc.enable()
    main(prog_name="turnwell")


if __name__ == "__main__":
    start()
