import sys

from flowkit_cli.app import main

if __name__ == "__main__":
    sys.exit(main())
