"""`python -m goalrl` is the command `goalrl`."""

import sys

from goalrl.cli import main

sys.exit(main())
