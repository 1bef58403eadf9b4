"""`python -m nanpass SCRIPT`."""

import sys

from nanpass.cli.script import main

if __name__ == "__main__":
    sys.exit(main())
