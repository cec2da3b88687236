import sys

from ft_profiling.cli import main

if __name__ == "__main__":
    sys.exit(main())
