"""Run the command as `python -m montecert`."""

from montecert.cli import main

raise SystemExit(main())
