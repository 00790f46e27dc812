"""`python -m pullback`."""

from pullback._cli import main

raise SystemExit(main())
