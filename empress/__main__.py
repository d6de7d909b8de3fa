"""`python -m empress` is the `empress` command."""

import sys

from empress.cli.main import main

sys.exit(main())
