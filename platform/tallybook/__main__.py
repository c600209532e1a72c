"""The process behind the `tallybook` command."""

import gc


def main() -> None:
    # Imports make many objects and no garbage. Collecting as often as Python would, and once more
    # on the way out, is a tenth of a short run.
    gc.set_threshold(200_000)
    from tallybook.ui import cli

    try:
        cli.main(prog_name="tallybook")
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
