import sys

from chainer_reid.cli import main

if __name__ == "__main__":
    sys.exit(main())
