"""Check that a third-party plugin returns what each extension point allows.

The framework trusts its own plugins and checks nothing. A wrong answer from another plugin would
silently skew a placement, or fail later with an error that doesn't name the plugin.
"""

import traceback
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, Never, TypeVar

import numpy as np
from numpy.typing import NDArray

from restow._base.errors import RestowError
from restow._cluster.columns import Mask, Vector
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._scheduler_model.framework import (
    MAX_SCORE,
    POINTS,
    Attempt,
    Check,
    Nomination,
    Plugin,
    Wait,
)

_Step = Callable[..., Any]
_Entry = TypeVar("_Entry", np.bool_, np.int64)


class _WrongAnswerError(Exception):
    pass


def hold_to_contract(plugin: Plugin) -> None:
    """Wrap the plugin's methods, so that a wrong kind of answer raises an error that names it."""
    answers = _Answers(plugin)
    for method in (name for name in vars(_Answers) if not name.startswith("_")):
        if plugin.defines(method):
            vars(plugin)[method] = _checked(plugin, method, getattr(answers, method))
    if plugin.defines("normalize"):
        vars(plugin)["normalize"] = partial(_normalize_each_range, plugin.normalize)


def _normalize_each_range(normalize: _Step, raw: Vector, lowest: Vector, highest: Vector) -> Vector:
    """Call `normalize` once for each range of scores, as it would be called on a small cluster."""
    scores = np.zeros((lowest.size, len(raw)), dtype=np.int64)
    for row, low, high in zip(scores, lowest.reshape(-1, 1), highest.reshape(-1, 1), strict=True):
        compared = (low <= raw) & (raw <= high)
        row[compared] = normalize(raw[compared], low, high)
    return scores if lowest.ndim > 1 else scores[0]


def _checked(plugin: Plugin, method: str, accept: _Step) -> _Step:
    step = getattr(plugin, method)

    def call(*arguments: Any) -> Any:
        try:
            return accept(step(*arguments), *arguments)
        except _WrongAnswerError as error:
            raise RestowError(f"{_running(plugin, method)}: {error}") from None

    return call


class _Answers:
    """Validates answers. Each method takes the plugin method's result, then its arguments."""

    def __init__(self, plugin: Plugin) -> None:
        self._plugin = plugin
        self._key_form: object = None

    def pre_enqueue(self, answer: Any, *_: Any) -> str | None:
        return _reason(answer, "a reason or None")

    reserve = pre_enqueue

    def queue_sort(self, answer: Any, pod: Pod) -> Any:
        """Check that all sort keys have one form, since keys that don't compare stop the queue."""
        form = _form(answer)
        if self._key_form is None:
            self._key_form = form
        elif form != self._key_form:
            _refuse(answer, "a key of the same form for every pod")
        return answer

    def pre_filter(self, answer: Any, attempt: Attempt) -> str | Mask | None:
        if answer is None or isinstance(answer, str):
            return answer or None
        return _array(answer, len(attempt.nodes), np.bool_, "a reason, None or one boolean a node")

    def filter(self, answer: Any, attempt: Attempt) -> list[Check]:
        if answer is None:
            return []
        if isinstance(answer, Check) or not isinstance(answer, Iterable):
            _refuse(answer, "Checks; yield each one")
        return [_check(each, attempt) for each in answer]

    def post_filter(self, answer: Any, attempt: Attempt, *_: Any) -> Nomination | str | None:
        if not isinstance(answer, Nomination):
            return _reason(answer, "a Nomination, text or None")
        if not isinstance(answer.node, str) or answer.node not in attempt.nodes.index:
            _refuse(answer.node, "the name of a node in its Nomination")
        victims = list(answer.victims) if isinstance(answer.victims, Iterable) else [None]
        if not all(isinstance(each, Pod) for each in victims):
            _refuse(answer.victims, "a list of Pods as victims")
        return Nomination(answer.node, victims, str(answer.note))

    def score(self, answer: Any, attempt: Attempt, feasible: Mask) -> Vector | None:
        if answer is None:
            return None
        scores = _array(answer, len(feasible), np.int64, "None or one integer a node")
        if not self._plugin.defines("normalize"):
            _check_range(scores[feasible])
        return scores

    def normalize(self, answer: Any, raw: Vector, *_: Any) -> Vector:
        scores = _array(answer, len(raw), np.int64, "one integer for each raw score")
        _check_range(scores)
        return scores

    def permit(self, answer: Any, *_: Any) -> Wait | str | None:
        if isinstance(answer, Wait):
            return self._wait(answer, "permit")
        return _reason(answer, "a Wait, a reason or None")

    def pre_bind(self, answer: Any, *_: Any) -> Wait | None:
        if answer is not None and not isinstance(answer, Wait):
            _refuse(answer, "a Wait or None")
        return answer and self._wait(answer, "pre_bind")

    def _wait(self, wait: Wait, method: str) -> Wait:
        if not callable(wait.until) or not isinstance(wait.seconds, int | float):
            _refuse(wait, "Wait(a function of the state, seconds)")

        def until(state: ClusterState) -> bool:
            try:
                return bool(wait.until(state))
            except Exception as error:
                raise RestowError(f"{_running(self._plugin, method)}: {_cause_of(error)}") from None

        return Wait(until, wait.seconds)


def _refuse(answer: object, wanted: str) -> Never:
    if isinstance(answer, np.ndarray):
        given = f"an array of {answer.size} {answer.dtype}"
    elif answer is None or isinstance(answer, str | int | float):
        given = repr(answer)[:80]
    else:
        given = f"a {type(answer).__name__}"
    raise _WrongAnswerError(f"it gave {given}, and must give {wanted}")


def _reason(answer: object, wanted: str) -> str | None:
    if answer is not None and not isinstance(answer, str):
        _refuse(answer, wanted)
    return answer or None


def _form(key: object) -> object:
    if isinstance(key, tuple):
        return tuple(map(_form, key))
    if not isinstance(key, str | int | float | np.integer | np.floating | np.bool_):
        _refuse(key, "a number, a string or a tuple of them")
    return isinstance(key, str)


def _array(answer: Any, count: int, dtype: type[_Entry], wanted: str) -> NDArray[_Entry]:
    """Convert an answer to an array of `count` entries. A single value is repeated."""
    values = np.asarray(answer)
    suits = not values.size or np.can_cast(values.dtype, dtype, "same_kind")
    if not suits or values.shape not in ((), (count,)):
        _refuse(values if values.ndim else answer, wanted)
    return np.broadcast_to(values, count).astype(dtype)


def _check(answer: object, attempt: Attempt) -> Check:
    if not isinstance(answer, Check):
        _refuse(answer, "Checks; yield each one")
    if not isinstance(answer.reason, str):
        _refuse(answer.reason, "text as a Check's reason")
    passes, resolvable = (
        _array(each, len(attempt.nodes), np.bool_, "one boolean a node in a Check")
        for each in (answer.passes, answer.resolvable)
    )
    return Check(passes, answer.reason, resolvable)


def _check_range(scores: Vector) -> None:
    if len(outside := scores[(scores < 0) | (scores > MAX_SCORE)]):
        _refuse(int(outside[0]), f"scores from 0 to {MAX_SCORE}")


_POINT_OF = {method: point[0].upper() + point[1:] for point, method in POINTS.items()}
_POINT_OF |= {"normalize": "Normalize", "unreserve": "Unreserve"}


def describe_failure(error: Exception) -> str:
    """Describe an error in one line, with the name of the plugin that raised it, if one did."""
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        plugin, method = frame.f_locals.get("self"), frame.f_code.co_name
        if method in _POINT_OF and isinstance(plugin, Plugin):
            return f"{_running(plugin, method)}: {_cause_of(error)}"
    return _cause_of(error)


def _running(plugin: Plugin, method: str) -> str:
    return f'running {_POINT_OF[method]} plugin "{plugin.name}"'


def _cause_of(error: Exception) -> str:
    return str(error) if isinstance(error, RestowError) else f"{type(error).__name__}: {error}"
