"""Read a policy file: find the policy, check all of it, and build the model.

The caller passes the strategies in, because they live a layer above and plugins can add more.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic

from msgspec import Struct, structs

from restow._base.phrases import quoted, suggest
from restow._base.textfile import FilePath, display_name
from restow._cluster.selectors import parse_selector
from restow._config.checker import Checker, describe
from restow._config.documents import parse_documents, read_documents
from restow._config.located import Located
from restow._config.problems import Problem, Severity
from restow._policy import v1alpha1
from restow._policy.envelopes import Found, find_policy
from restow._policy.misplaced_keys import OUTSIDERS, key_advice
from restow._policy.model import Limits, Policy
from restow._policy.profiles import ProfileReader, S, conflicts
from restow._policy.restraints import RESTRAINTS
from restow._policy.settings import MaxUnavailable, Settings
from restow._policy.v1alpha2 import API_VERSION, KIND, PolicyFile

_VERSIONS = (API_VERSION, v1alpha1.API_VERSION)


@dataclass(frozen=True)
class CheckedPolicy(Generic[S]):
    """The result of checking a file. After an error, `policy` has only the readable parts."""

    policy: Policy[S]
    lines: Mapping[str, int]  # where each enabled strategy is configured
    plain: dict[str, Any]  # the policy as v1alpha2 data, or empty after an error


def load_policy(
    path: FilePath, strategies: Mapping[str, type[S]], *, require_header: bool = False
) -> Policy[S]:
    """Read the policy in a file. If any fault is fatal, raise an error that lists them all."""
    checker = Checker(display_name(path))
    checked = read_policy(read_documents(path), strategies, checker, require_header=require_header)
    checker.raise_errors()
    return checked.policy


def parse_policy(text: str, strategies: Mapping[str, type[S]]) -> Policy[S]:
    checker = Checker("policy.yaml")
    checked = read_policy(parse_documents(text, checker.file), strategies, checker)
    checker.raise_errors()
    return checked.policy


def read_policy(
    documents: list[Located],
    strategies: Mapping[str, type[S]],
    checker: Checker,
    *,
    require_header: bool = False,
) -> CheckedPolicy[S]:
    """Read a policy, and report its faults to the checker. Raise only if there is no policy."""
    found = find_policy(documents, checker.file)
    checker.findings += found.notes
    checker.restraints = RESTRAINTS
    node, unknown_args = found.node, Severity.ERROR
    if _version(found, checker, require_header) == v1alpha1.API_VERSION:
        checker.misplaced = v1alpha1.KEY_ADVICE | OUTSIDERS
        node = v1alpha1.with_chart_defaults(node, checker) if found.in_values else node
        node, unknown_args = v1alpha1.translate(node, checker), Severity.MISTAKE
    else:
        checker.misplaced = key_advice(strategies)
    file = checker.read(node, PolicyFile, unknown=Severity.MISTAKE) or PolicyFile()
    settings = checker.read(node.get("restow"), Settings, "restow") or Settings()
    sections = zip(file.profiles, node.get("profiles").items, strict=False)
    readers = [
        ProfileReader(section, each, f"profiles[{index}]", strategies, checker, unknown_args)
        for index, (section, each) in enumerate(sections)
    ]
    policy = Policy(
        profiles=tuple(reader.read() for reader in readers),
        limits=Limits(
            per_node=file.max_no_of_pods_to_evict_per_node,
            per_namespace=file.max_no_of_pods_to_evict_per_namespace,
            total=file.max_no_of_pods_to_evict_total,
        ),
        node_selector=parse_selector("" if checker.error_count else file.node_selector),
        grace_period_seconds=file.grace_period_seconds,
        eviction_failure_event_notification=file.eviction_failure_event_notification,
        metrics_providers=file.providers(),
        settings=settings,
    )
    lines = _check_together(policy, readers, checker)
    if not lines and not checker.error_count:
        problem = Problem("", "enables no strategy, so nothing will be evicted", Severity.ADVICE)
        checker.report(node, "", problem)
    plain: dict[str, Any] = {}  # what was given, less what is ignored
    if not checker.error_count:
        plain = {"apiVersion": API_VERSION, "kind": KIND, **_plain(file, node)}
        plain.update(apiVersion=API_VERSION, profiles=[_profile(each) for each in readers])
        if node.get("restow").entries:
            plain["restow"] = _plain(settings, node.get("restow"))
    return CheckedPolicy(replace(policy, warnings=tuple(checker.ordered())), lines, plain)


def _version(found: Found, checker: Checker, require_header: bool) -> str:
    node = found.node
    if not isinstance(node.value, dict):
        message = f"must be a mapping, not {describe(node)}"
        checker.report(node, "deschedulerPolicy", Problem("", message))
        checker.raise_errors()
    if (kind := node.get("kind").text) == "DeschedulerConfiguration":
        message = (
            "is Koordinator's format, which Restow does not read; write a DeschedulerPolicy with "
            "LoadAware for LowNodeLoad, thresholds for lowThresholds, and targetThresholds for "
            "highThresholds"
        )
        checker.report(node, "", Problem("kind", f"{kind} {message}"))
        checker.raise_errors()
    if kind not in ("", KIND):
        checker.report(node, "", Problem("kind", f"must be {KIND}, not {quoted(kind)}"))
    is_old = "strategies" in node.entries and "profiles" not in node.entries
    likely = v1alpha1.API_VERSION if is_old else API_VERSION
    given = node.get("apiVersion")
    if not given.text and found.chart_version:
        given = found.chart_version
    if found.in_values and "profiles" not in node.entries:
        message = "Helm adds the chart's default strategies to these; helm template shows them all"
        checker.report(node, "deschedulerPolicy", Problem("", message, Severity.ADVICE))
    if given.text in _VERSIONS:
        return given.text
    if given.value:
        hint = suggest(given.text, _VERSIONS)
        message = f"{quoted(given.text)} is not a version of the policy; {hint}"
        checker.report(given, "apiVersion", Problem("", message))
    elif not found.in_values:
        message = (
            "is missing, so other deschedulers ignore this policy and restow run refuses it; "
            "restow convert adds the header"
        )
        severity = Severity.ERROR if require_header else Severity.ADVICE
        checker.report(node, "apiVersion", Problem("", message, severity))
    return likely


def _check_together(
    policy: Policy[S], readers: list[ProfileReader[S]], checker: Checker
) -> dict[str, int]:
    lines: dict[str, int] = {}
    for profile, reader in zip(policy.profiles, readers, strict=True):
        for strategy in (*profile.deschedule, *profile.balance):
            configured = reader.configured[strategy.name]
            lines.setdefault(strategy.name, configured.entry.line)
            for problem in conflicts(strategy, policy):
                node = configured.args_node if problem.key else configured.entry
                checker.report(node, strategy.name, problem)
    return lines


def _profile(reader: ProfileReader[Any]) -> dict[str, Any]:
    configs = []
    for name, configured in reader.configured.items():
        args = _plain(configured.args, configured.args_node)
        if args.pop("includeSoftConstraints", False):  # the older spelling
            kinds = [*(args.get("constraints") or ["DoNotSchedule"]), "ScheduleAnyway"]
            args["constraints"] = list(dict.fromkeys(kinds))
        configs.append({"name": name, "args": args} if args else {"name": name})
    plugins = {
        point: {"enabled": list(dict.fromkeys(names))}
        for point in ("deschedule", "balance", "filter", "preevictionfilter")
        if (names := getattr(reader.section.plugins, point).enabled)
    }
    return {"name": reader.section.name, "pluginConfig": configs, "plugins": plugins}


def _plain(value: Any, node: Located) -> Any:
    """Convert a typed value to plain data, with only the keys that were written in `node`."""
    if isinstance(value, Struct):
        fields = {each.encode_name: getattr(value, each.name) for each in structs.fields(value)}
        return {
            key: _plain(each, node.get(key))
            for key, each in fields.items()
            if node.get(key).value not in (None, "") and not isinstance(each, Located)
        }
    if isinstance(value, dict):
        return {key: _plain(each, node.get(key)) for key, each in sorted(value.items())}
    if isinstance(value, tuple | list):
        return [_plain(each, item) for each, item in zip(value, node.items, strict=True)]
    if isinstance(value, MaxUnavailable):
        return str(value) if value.percent else value.amount
    if type(value) is float:
        return int(value) if value.is_integer() else value
    return value if type(value) in (bool, int, str) else node.text
