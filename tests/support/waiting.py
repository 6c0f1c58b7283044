"""Waiting by polling, so that a test is quick on an idle machine and still right on a busy one."""

import time


def eventually(probe, what="the condition", *, timeout=60.0, interval=0.05):
    """Call `probe` until it returns something true, and return that.

    An AssertionError from `probe` counts as "not yet"; the last one is shown on a timeout.
    """
    deadline = time.monotonic() + timeout
    while True:
        try:
            if seen := probe():
                return seen
        except AssertionError as error:
            seen = error
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout:g}s for {what}; last saw: {seen!r}")
        time.sleep(interval)
