"""What can be wrong in a configuration file, and how much it matters."""

from dataclasses import dataclass
from enum import StrEnum

from restow._base.errors import RestowError
from restow._base.phrases import printable


class Severity(StrEnum):
    """How much a fault matters. Not all can be fatal: a file that upstream runs must run here."""

    ERROR = "error"  # nothing can use the file
    MISTAKE = "mistake"  # it runs, but not as written: fails `validate`, a warning elsewhere
    ADVICE = "advice"  # it runs as written: a warning everywhere


@dataclass(frozen=True, slots=True)
class Problem:
    """A fault in a typed value. `key` is a path below the value, as files spell it: `a.b[0]`."""

    key: str
    message: str
    severity: Severity = Severity.ERROR
    lost_restraint: bool = False  # it is an error only because it would let more pods be evicted


@dataclass(frozen=True, slots=True)
class Finding:
    """A problem at its place in a file. Line 0 stands for the file as a whole."""

    file: str
    line: int
    key: str
    message: str
    severity: Severity = Severity.ERROR
    lost_restraint: bool = False

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.line else self.file
        text = ": ".join(part for part in (place, self.key, self.message) if part)
        # It quotes the file, and must stay one line of plain text on a terminal.
        return printable(text)


class InvalidFileError(RestowError):
    """A file can't be used. The message lists its mistakes too, since one may be the cause."""

    def __init__(self, *findings: Finding) -> None:
        faults = (each for each in findings if each.severity is not Severity.ADVICE)
        super().__init__("\n".join(map(str, faults)))
        self.findings = findings
        errors = (each for each in findings if each.severity is Severity.ERROR)
        self.only_lost_restraints = all(each.lost_restraint for each in errors)
