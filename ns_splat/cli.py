"""`ns-splat`: tools for splat files. Nothing heavy is imported before a command runs."""

import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Protocol


class Command(Protocol):
    def run(self) -> None: ...


def _commands() -> dict[str, Callable[..., Command]]:
    """Each is a dataclass whose fields are its arguments."""
    from ns_splat import commands
    from ns_splat.align.score import Score
    from ns_splat.demo.command import Demo

    return {
        "info": commands.Info,
        "convert": commands.Convert,
        "transform": commands.Transform,
        "clean": commands.Clean,
        "view": commands.View,
        "score": Score,
        "demo": Demo,
    }


def main(args: Sequence[str] | None = None) -> None:
    # The commands give each core its own block of rows, and BLAS's threads would fight with those.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import tyro

    from ns_splat.errors import InputError

    command = tyro.extras.subcommand_cli_from_dict(
        _commands(), prog="ns-splat", description="Tools for splat files.", args=args
    )
    logger, notices = logging.getLogger("ns_splat"), logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(notices)
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Removes a partial file.
    try:
        command.run()
    except InputError as error:
        print(f"ns-splat: {' '.join(str(error).splitlines())}", file=sys.stderr)
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    finally:
        signal.signal(signal.SIGTERM, before)
        logger.removeHandler(notices)


if __name__ == "__main__":
    main()
