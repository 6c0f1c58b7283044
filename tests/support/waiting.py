"""Waiting by polling, so that a test is quick on an idle machine and still right on a busy one."""

import time


def eventually(probe, what="the condition", *, timeout=60.0, interval=0.05):
    """Call `probe` until it returns something true, and return that.

    An AssertionError from `probe` counts as "not yet"; the last one is shown on a timeout.
    A long wait asks up to four times less often, to leave the CPU to what it waits for.
    """
    began = time.monotonic()
    while True:
        try:
            if seen := probe():
                return seen
        except AssertionError as error:
            seen = error
        if (waited := time.monotonic() - began) > timeout:
            raise TimeoutError(f"waited {timeout:g}s for {what}; last saw: {seen!r}")
        time.sleep(min(max(waited / 10, interval), 4 * interval))
