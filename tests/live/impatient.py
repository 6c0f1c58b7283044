"""`restow` with shorter waits where `drain` has no flag: `settleTimeout`, and a node's renewals.

python impatient.py SECONDS ARGUMENTS...
"""

import sys

from restow._cli.main import restow
from restow._drain import returning
from restow._policy.args import Duration
from restow._policy.settings import Settings

if __name__ == "__main__":
    assert hasattr(Settings, "settle_timeout")
    Settings.settle_timeout = returning.ALIVE_SECONDS = Duration(float(sys.argv.pop(1)))
    sys.exit(restow())
