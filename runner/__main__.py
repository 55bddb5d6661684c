"""The command line: `python -m runner [key=value ...]`, and the console script `runner`."""

import sys

from runner.commands import dispatch


def main() -> None:
    sys.exit(dispatch(sys.argv[1:]))


if __name__ == "__main__":
    main()
