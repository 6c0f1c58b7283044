"""Choose few pods whose move brings a node back under its target, by greedy set cover."""

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from restow._cluster.pod import Pod

Amounts = Sequence[int]  # one for each resource

# If the target is out of reach, skip the pods that would close less than 1/10 of the gap.
_WORTHWHILE_PART = 10


class Candidate(NamedTuple):
    pod: Pod
    frees: Amounts
    tier: tuple[int, ...] = ()  # a lower tier is used up first


def fewest(candidates: Sequence[Candidate], excess: Amounts) -> list[Candidate]:
    """Choose pods that together free `excess` or, failing that, those that make a difference.

    `candidates` must be sorted by tier. Of two equal ones, the earlier is chosen.
    """
    totals = (sum(each.frees[at] for each in candidates) for at in range(len(excess)))
    excess = [
        min(amount, total - max(amount - total, 0) // _WORTHWHILE_PART)
        for amount, total in zip(excess, totals, strict=True)
    ]
    chosen: list[Candidate] = []
    left = list(excess)
    for _, equals in groupby(candidates, key=lambda each: each.tier):
        tier = list(equals)
        while any(shares := _shares(tier, left)):
            best = shares.index(max(shares))
            if _covers(tier[best].frees, left):
                # The smallest pod that is enough is the likeliest to find room elsewhere.
                enough = (each for each in tier if _covers(each.frees, left))
                chosen.append(min(enough, key=lambda each: _size(each.frees, excess)))
                return _without_needless(chosen, excess)
            chosen.append(tier.pop(best))
            left = less(left, chosen[-1].frees)
    return chosen


def less(amounts: Amounts, freed: Amounts) -> list[int]:
    return [amount - part for amount, part in zip(amounts, freed, strict=True)]


def _without_needless(chosen: list[Candidate], excess: Amounts) -> list[Candidate]:
    """Drop the pods that a larger one, chosen later, has made needless."""
    totals = [sum(column) for column in zip(*(each.frees for each in chosen), strict=True)]
    needed = []
    for each in reversed(chosen):
        if _covers(rest := less(totals, each.frees), excess):
            totals = rest
        else:
            needed.append(each)
    return needed[::-1]


def _covers(frees: Amounts, excess: Amounts) -> bool:
    return all(part >= amount for part, amount in zip(frees, excess, strict=True))


def _shares(candidates: Sequence[Candidate], excess: Amounts) -> list[float]:
    """Return the share of the excess that each pod would take off, summed over resources."""
    shares = [0.0] * len(candidates)
    for at, amount in enumerate(excess):
        if amount > 0:
            parts = [each.frees[at] for each in candidates]
            shares = [
                share + (part / amount if part < amount else 1)
                for share, part in zip(shares, parts, strict=True)
            ]
    return shares


def _size(frees: Amounts, excess: Amounts) -> float:
    return sum(part / amount for part, amount in zip(frees, excess, strict=True) if amount > 0)
