"""Kubernetes quantities, exactly: integers all the way, rounded up as the API server rounds."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

from restow._cluster.values import FrozenMap, Resources, share

# A file written by hand may hold `cpu: 2` or `cpu: 0.5`.
Quantity = str | int | float

CPU, MEMORY, PODS, STORAGE = "cpu", "memory", "pods", "ephemeral-storage"

_FORM = re.compile(
    r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([+-]?[0-9]{1,3})|([KMGTPE]i|[numkMGTPE]))?"
)
_DECIMAL = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_BINARY = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}

# Scores multiply an amount by 100 in 64 bits. 32 PiB is past any real node.
LARGEST_AMOUNT = 2**55


def parse_quantity(quantity: Quantity) -> Fraction:
    """Parse a quantity such as `1.5Gi`, `250m` or `1e3` to its exact value."""
    match = _FORM.fullmatch(str(quantity).strip())
    if not match:
        raise ValueError(f'"{quantity}" is not a quantity; write it like 250m, 2 or 512Mi')
    number, exponent, suffix = match.groups()
    if suffix in _BINARY:
        return Fraction(number) * (1 << _BINARY[suffix])
    return Fraction(number) * Fraction(10) ** (_DECIMAL[suffix] if suffix else int(exponent or 0))


@lru_cache(maxsize=4096)
def parse_millis(quantity: Quantity) -> int:
    """Parse a quantity into thousandths of a unit, rounded up."""
    value = parse_quantity(quantity)
    if value < 0:
        raise ValueError(f'"{quantity}" is negative')
    return math.ceil(value * 1000)


def read_millis(quantities: Mapping[str, Quantity] | None) -> Resources:
    """Parse each resource's quantity into thousandths, which add up without rounding."""
    return share(FrozenMap({name: parse_millis(each) for name, each in (quantities or {}).items()}))


def to_amount(resource: str, millis: int) -> int:
    """Convert to the scheduler's unit: millicores for cpu, whole units for the rest."""
    return min(millis if resource == CPU else -(-millis // 1000), LARGEST_AMOUNT)


def to_amounts(millis: Mapping[str, int]) -> Resources:
    return share(FrozenMap({name: to_amount(name, each) for name, each in millis.items()}))


def read_amounts(quantities: Mapping[str, Quantity] | None) -> Resources:
    return to_amounts(read_millis(quantities))
