"""`ns-splat`: tools for splat files. Nothing heavy is imported before a command runs."""

import atexit
import gc
import logging
import os
import signal
import sys
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from ns_splat.errors import InputError


def _parsed(args: Sequence[str]) -> Callable[[], None]:
    plain = len(args) == 3 and args[0] == "convert" and not any(word.startswith("-") for word in args)
    if plain and not args[2].lower().endswith((".html", ".htm")):
        from ns_splat.files.rewriting import convert

        return partial(convert, [Path(args[1])], Path(args[2]))  # The parser would take longer than most files do.
    import tyro

    from ns_splat.align.score import Score
    from ns_splat.commands import Clean, Convert, Info, Transform, View
    from ns_splat.demo.command import Demo
    from ns_splat.render.command import Render

    # Each is a dataclass whose fields are its arguments.
    commands: dict[str, Any] = {
        command.__name__.lower(): command for command in (Info, Convert, Transform, Clean, View, Render, Score, Demo)
    }
    description = "Tools for splat files."
    return tyro.extras.subcommand_cli_from_dict(commands, prog="ns-splat", description=description, args=args).run


def main(args: Sequence[str] | None = None) -> None:
    # The commands give each core its own block of rows, and BLAS's threads would fight with those.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # glibc keeps freed memory up to twice the largest block that it has seen go. Without this one, each block of rows
    # would give its temporaries back to the system and fault them in again, which doubles the time.
    bytes(16 << 20)
    if args is None:  # The process is ours alone, so garbage need not be sought as it ends.
        atexit.register(gc.freeze)
    command = _parsed(sys.argv[1:] if args is None else args)
    logger = logging.getLogger("ns_splat")
    notices = logging.StreamHandler()
    logger.setLevel(logging.INFO)
    logger.addHandler(notices)
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # Removes a partial file.
    try:
        command()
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
