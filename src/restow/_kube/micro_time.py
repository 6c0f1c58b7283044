"""The time as events and Leases want it: the server refuses any but six decimals."""

from datetime import UTC, datetime


def micro_time_now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
