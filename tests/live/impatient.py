"""`restow` with a shorter `settleTimeout`, for `drain`, which has no flag for it.

python impatient.py SECONDS ARGUMENTS...
"""

import sys

from restow._cli.main import restow
from restow._policy.args import Duration
from restow._policy.settings import Settings

if __name__ == "__main__":
    assert hasattr(Settings, "settle_timeout")
    Settings.settle_timeout = Duration(float(sys.argv.pop(1)))
    sys.exit(restow())
