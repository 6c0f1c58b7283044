"""Seeded properties of the three small parsers: durations, quantities and selectors."""

import math
from contextlib import suppress
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from restow._base.clock import format_duration, parse_duration
from restow._cluster.quantity import parse_millis, parse_quantity, to_amount
from restow._cluster.selectors import Expression, LabelSelector, Selector, parse_selector

NANOS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
FACTORS = {
    **{suffix: Fraction(1000) ** power for power, suffix in enumerate([*"num", "", *"kMGTPE"], -3)},
    **{f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)},
    **{f"{e}{power}": Fraction(10) ** power for e in "eE" for power in (-3, 0, 6)},
}
NUMBERS = st.decimals(0, 10_000, places=3) | st.integers(0, 10_000).map(Decimal)


@given(
    st.lists(st.tuples(NUMBERS, st.sampled_from(list(NANOS))), min_size=1, max_size=5),
    st.sampled_from(["", "+", "-"]),
)
def test_a_duration_is_the_sum_of_its_parts(parts, sign):
    seconds = float(sum(Fraction(number) * NANOS[unit] for number, unit in parts) / 10**9)
    text = sign + "".join(f"{number}{unit}" for number, unit in parts)
    assert parse_duration(text) == (-seconds if sign == "-" else seconds)


@given(st.integers(-(9 * 10**12), 9 * 10**12))
def test_a_duration_reads_back_to_the_millisecond(millis):
    assert parse_duration(format_duration(millis / 1000)) == millis / 1000


@pytest.mark.parametrize("text", ["", "5", "1d", "1h 5m", "s", "--1s", "1.2.3s", "1S", "9999999h"])
def test_what_go_refuses_as_a_duration_is_refused(text):
    with pytest.raises(ValueError, match=r"no unit|not a duration|too long"):
        parse_duration(text)


@given(NUMBERS, st.sampled_from(list(FACTORS)))
def test_a_quantity_is_exact_and_rounds_up(number, suffix):
    text, value = f"{number}{suffix}", Fraction(number) * FACTORS[suffix]
    assert parse_quantity(text) == value
    assert parse_millis(text) == math.ceil(value * 1000)
    if value < 2**50:
        assert to_amount("memory", parse_millis(text)) == math.ceil(value)


@given(st.integers(0, 10**15) | st.floats(0, 1e20))
def test_a_quantity_is_the_same_with_or_without_quotes(number):
    assert parse_millis(number) == parse_millis(str(number))


@pytest.mark.parametrize("text", ["", "Mi", "1K", "1mi", "1GB", "1 Gi", "1,5", "0x10", "1e", "nan"])
def test_what_kubernetes_refuses_as_a_quantity_is_refused(text):
    with pytest.raises(ValueError, match="not a quantity"):
        parse_quantity(text)


KEYS = st.sampled_from(["a", "b", "example.com/c", "index"])
WORDS = st.sampled_from(["x", "y.z", "1", "7", ""])
# Sign, operator, and what it says of a label's value, which is None if the label is missing.
SIGNS = {
    "=": ("In", lambda value, values: value == values[0]),
    "==": ("In", lambda value, values: value == values[0]),
    "!=": ("NotIn", lambda value, values: value != values[0]),
    "in": ("In", lambda value, values: value in values),
    "notin": ("NotIn", lambda value, values: value not in values),
    "": ("Exists", lambda value, values: value is not None),
    "!": ("DoesNotExist", lambda value, values: value is None),
}
CLAUSES = st.lists(
    st.tuples(KEYS, st.sampled_from(list(SIGNS)), st.lists(WORDS, min_size=1, max_size=3)),
    max_size=3,
)


def spelt(key, sign, values, gap):
    if sign in ("in", "notin"):
        return f"{key} {sign}{gap}({f',{gap}'.join(values)})"
    return f"{key}{gap}{sign}{gap}{values[0]}" if "=" in sign else f"{sign}{gap}{key}"


def structured(key, sign, values):
    kept = values if sign in ("in", "notin") else values[:1] if "=" in sign else None
    return Expression(key, SIGNS[sign][0], kept)


@given(
    CLAUSES,
    st.sampled_from(["", " "]),
    st.lists(st.dictionaries(KEYS, WORDS), min_size=5, max_size=5),
)
def test_both_forms_of_a_selector_mean_what_their_clauses_say(clauses, gap, label_sets):
    selector = parse_selector(f"{gap},{gap}".join(spelt(*clause, gap) for clause in clauses))
    assert selector == Selector.of(LabelSelector(None, [structured(*each) for each in clauses]))
    for labels in label_sets:
        holds = all(SIGNS[sign][1](labels.get(key), values) for key, sign, values in clauses)
        assert selector.matches(labels) == holds


@given(st.integers(0, 20), st.integers(0, 20))
def test_a_selector_compares_labels_as_numbers(label, bound):
    matches = [parse_selector(f"a{sign}{bound}").matches({"a": str(label)}) for sign in "<>"]
    assert matches == [label < bound, label > bound]


@pytest.mark.parametrize(
    "text", ["a,", ",a", "a b", "a in x", "a in (x", "=x", "a=b=c", "a>x", "a: b"]
)
def test_what_kubernetes_refuses_as_a_selector_is_refused(text):
    with pytest.raises(ValueError, match=r"is not a|needs"):
        parse_selector(text)


@pytest.mark.parametrize("parse", [parse_duration, parse_millis, parse_selector])
@given(st.text("0159.+-eEiKkmnsh aZ/_,()=!<>\n\N{ARABIC-INDIC DIGIT ONE}", max_size=12))
def test_a_parser_raises_nothing_but_value_errors(parse, text):
    with suppress(ValueError):
        assert parse(text) == parse(text)
