"""Starts the command, with the current folder off the import path: it may be a stranger's project."""

import os
import sys


def main() -> None:
    package = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    # `python -m` puts it there, and so does an empty entry in PYTHONPATH.
    here = [each for each in sys.path if not each or (os.path.isdir(each) and os.path.samefile(each, "."))]
    sys.path[:] = [each for each in sys.path if each == package or each not in here]
    from builder import cli

    cli.main()


if __name__ == "__main__":
    main()
