import gc


def start() -> None:
    """Runs the `turnwell` command. Collecting garbage among its imports would make it a fifth slower to start."""
    gc.disable()
    from turnwell.cli import main

    gc.freeze()
    gc.enable()
    main(prog_name="turnwell")


if __name__ == "__main__":
    start()
