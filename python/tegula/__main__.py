"""The `tegula` command."""

import signal
import sys

from . import _native


def main() -> int:
    # The command never returns to Python until it is done, so Ctrl-C must end it as it would a native program.
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
    return _native.main(sys.argv)


if __name__ == "__main__":
    sys.exit(main())
