"""Defines the commands and their options, with one module for each command or group.

`app` lists the commands, `options` has the options that several share, and `logs` sets up logging.
A command checks its options, calls a lower layer, and prints the result. Each command imports that
layer only when it runs, so that start-up stays fast. The docstring of a command's function is its
`--help` text.
"""

import atexit
import codecs
import gc
import io
import json
import os
import sys
from collections.abc import Sequence

from fleetpack.support.errors import FleetpackError, InvalidManifestsError

# A snapshot is a great many long-lived objects without cycles; scanning them often is wasted.
_ALLOCATIONS_BETWEEN_COLLECTIONS = 100_000
# A thread that reads a list waits this long after each TLS record while another parses manifests.
_SECONDS_BETWEEN_SWITCHES = 0.0005


def main(arguments: Sequence[str] | None = None) -> int:
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)  # spares the last collections, which would scan every module
    sys.setswitchinterval(_SECONDS_BETWEEN_SWITCHES)
    codecs.register_error("fleetpack-escape", _escape)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="fleetpack-escape")
    from fleetpack.cli.app import app
    from fleetpack.cli.logs import report_fatal

    try:
        app(args=arguments, prog_name="fleetpack")
    except SystemExit as ending:
        return ending.code if isinstance(ending.code, int) else int(bool(ending.code))
    except FleetpackError as error:
        report_fatal(str(error), "" if isinstance(error, InvalidManifestsError) else "error: ")
        return error.exit_code
    except BrokenPipeError:
        # Python flushes stdout on exit, which would fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except Exception:
        import traceback

        report_fatal(f"{traceback.format_exc()} This is a bug in fleetpack.")
        return 1
    return 0


def _escape(error: UnicodeError) -> tuple[str, int]:
    """Escape characters that the locale can't encode, in a way that keeps JSON valid."""
    if not isinstance(error, UnicodeEncodeError):
        raise error
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end
