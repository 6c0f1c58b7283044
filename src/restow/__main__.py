"""`python -m restow`."""

from restow._cli.main import restow

raise SystemExit(restow())
