"""Validate or convert a policy file. Neither needs a cluster."""

from typing import NamedTuple

from restow._app import Feedback
from restow._base.textfile import display_name
from restow._config.checker import Checker
from restow._config.documents import read_documents
from restow._config.located import Located
from restow._config.problems import Finding, InvalidFileError, Severity
from restow._policy.profiles import PACKING, packing_problem
from restow._policy.reading import read_policy
from restow._scheduler_model.config import load_schedulers
from restow._strategies import STRATEGIES


class Validation(NamedTuple):
    findings: list[Finding]
    enabled: list[str]  # the names of the strategies

    @property
    def is_valid(self) -> bool:
        return all(finding.severity is Severity.ADVICE for finding in self.findings)


def validate(path: str, scheduler_config: str | None) -> Validation:
    """Find every problem in the policy and in the scheduler's configuration."""
    checker = Checker(display_name(path))
    lines: dict[str, int] = {}
    try:
        reading = read_policy(read_documents(path), STRATEGIES, checker)
        lines.update(reading.lines)
        profiles = load_schedulers(scheduler_config).profiles.values()
    except InvalidFileError as error:
        return Validation(list(dict.fromkeys([*checker.ordered(), *error.findings])), list(lines))
    can_pack = any(profile.packs for profile in profiles)
    if PACKING in lines and not (can_pack or reading.policy.settings.fence):
        problem = packing_problem(scheduler_is_known=scheduler_config is not None)
        checker.report(Located(None, lines[PACKING]), PACKING, problem)
    return Validation(checker.ordered(), list(lines))


def convert(path: str, feedback: Feedback) -> dict[str, object]:
    """Return the policy as a plain v1alpha2 document, whatever version or wrapper it came in."""
    checker = Checker(display_name(path))
    reading = read_policy(read_documents(path), STRATEGIES, checker)
    if checker.error_count:  # A misspelt limit is only a warning here, since nothing runs.
        checker.raise_errors()
    for finding in reading.policy.warnings:
        feedback.warn(str(finding))
    return reading.plain
