"""Take `restow run` from cycle to cycle: read the configuration, run a cycle, and wait."""

import gc
import math
import socket
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from restow._base import log
from restow._base.errors import RestowError
from restow._config.problems import InvalidFileError
from restow._kube.errors import NoPermissionError
from restow._kube.events import Subject
from restow._kube.listing import server_version
from restow._policy.reading import load_policy
from restow._process.process import Process
from restow._process.timetable import Timetable
from restow._rebalancer.cycle import CycleOptions, end_released, run_cycle
from restow._rebalancer.metrics import CycleMetrics
from restow._rebalancer.run import Run, RunOptions
from restow._scheduler_model.config import load_schedulers
from restow._stored.journal import HOUR
from restow._strategies import STRATEGIES


class ConfigurationFiles:
    """The policy and scheduler files. The constructor reads them, and raises if they are bad."""

    def __init__(self, policy_file: str, scheduler_file: str | None) -> None:
        self._policy_file, self._scheduler_file = policy_file, scheduler_file
        self.policy_path = str(Path(policy_file).absolute())
        self._names = [name for name in (policy_file, scheduler_file) if name]
        # A pipe can be read only once.
        self._can_change = all(Path(name).is_file() for name in self._names)
        self._warnings: list[str] = []
        self._load()

    def read_again(self) -> None:
        """Open the files again by name, since the kubelet swaps the links of a ConfigMap volume."""
        if self._can_change:
            self._load()

    def have_changed(self) -> bool:
        return self._can_change and self._contents() != self._loaded

    def _contents(self) -> list[bytes | None]:
        contents: list[bytes | None] = []
        for name in self._names:
            try:
                contents.append(Path(name).read_bytes())
            except OSError:
                contents.append(None)
        return contents

    def _load(self) -> None:
        self._loaded = self._contents() if self._can_change else []
        policy = load_policy(self._policy_file, STRATEGIES, require_header=True)
        schedulers = load_schedulers(self._scheduler_file)
        warnings = [str(each) for each in policy.warnings]
        if warnings != self._warnings:
            for warning in warnings:
                log.warning("Check the policy", warning=warning)
        self.policy, self.schedulers, self._warnings = policy, schedulers, warnings


@dataclass
class Daemon:
    """Run cycles by the timetable. With none, run one cycle and fail if that fails."""

    _files: ConfigurationFiles
    _timetable: Timetable | None
    _options: RunOptions
    _metrics: CycleMetrics
    _has_completed_a_cycle: bool = False
    _began_at: float = math.inf  # when this process last tried to begin a cycle

    def __post_init__(self) -> None:
        self._start_series()

    def work(self, process: Process) -> None:
        client, stop, leading = process.client, process.stop, process.leading
        with Run(client, self._options, stop, leading=leading, meter=self._metrics) as run:
            run.installation = self._files.policy_path
            if self._timetable is None:
                self._cycle(run)
            else:
                self._repeat(run, process, self._timetable)
            if left := run.half_done():
                raise RestowError(f"{'; '.join(left)}; run restow undo")

    def _repeat(self, run: Run, process: Process, timetable: Timetable) -> None:
        # A wrong address or certificate shows now, not at the first match of a weekly schedule.
        server_version(process.client, run.may_act)
        if self._files.policy.settings.steer_by_taint and not self._options.dry_run:
            run.steering.remove_leftovers()
        for number, wait in enumerate(timetable):
            starts_at = run.clock.monotonic() + wait
            if wait and not number:
                self._end_released(run)
            self._expect_cycle(run, wait)
            log.info("Waiting for the next cycle", v=3, seconds=round(wait, 1))
            run.idle(max(0.0, starts_at - run.clock.monotonic()))
            if process.stop.is_set():
                return
            self._began_at = int(run.clock.now())
            if self._reconfigure(run):
                self._try_cycle(run)
                # A cycle leaves reference cycles, which would add to the next one's peak memory.
                gc.collect()

    def _expect_cycle(self, run: Run, wait: float) -> None:
        """Tell the metrics and `restow status` by when the next cycle should have ended."""
        due = run.clock.now() + wait + self._files.policy.settings.longest_cycle
        self._metrics.next_cycle_due.set(due)
        last = run.journal.stored.journal.last_cycle
        # Write only after a cycle that was recorded, and only if its own guess is too far off.
        is_new = last and last.at >= self._began_at and run.may_act() and not self._options.dry_run
        if last and is_new and not due <= (last.next_due or 0) <= due + wait + HOUR:
            run.journal.update(last_cycle=replace(last, next_due=int(due)))
            run.journal.try_sync()

    def _end_released(self, run: Run) -> None:
        """End an earlier process's releases now, since the first cycle may be hours away."""
        if self._options.dry_run:
            return
        try:
            end_released(run, self._files.policy)
        except RestowError as error:
            if run.may_act():
                log.error("Cannot look for released pods", err=error)

    def _reconfigure(self, run: Run) -> bool:
        """Read the files again, and say whether a cycle may run.

        A policy that misspells a restraint is refused, and the last good one stays in force. If a
        file is broken in any other way, nothing is known of what it asks for, and no cycle runs.
        """
        try:
            self._files.read_again()
        except RestowError as error:
            keeps_policy = isinstance(error, InvalidFileError) and error.only_lost_restraints
            self._metrics.policy_read(valid=False)
            if keeps_policy:
                log.error("Keeping the last good policy: the new one is refused", err=error)
            else:
                log.error("Skipping the cycle: the configuration does not load", err=error)
                self._metrics.cycle("skipped", 0.0)
            # These are Volcano's words, which its users' alerts match.
            note = f"descheduler run err due to parameter error:{error}"
            namespace, _, name = (run.own_pod or f"default/{socket.gethostname()}").partition("/")
            subject = Subject(namespace, name, "")
            run.events.record(subject, "Warning", "Load Config Error", "Warning", note)
            return keeps_policy
        self._start_series()
        return True

    def _start_series(self) -> None:
        """Start the policy's metric series at 0, so that they exist before any cycle has run."""
        self._metrics.policy_read(valid=True)
        for profile, strategy in self._files.policy.strategies():
            self._metrics.expect(strategy.name, profile.name)

    def _try_cycle(self, run: Run) -> None:
        try:
            self._cycle(run)
        except RestowError as error:
            # A process that can never work must not sit there looking healthy, holding the Lease.
            if isinstance(error, NoPermissionError) and not self._has_completed_a_cycle:
                raise
            log.error("Cycle failed", err=error)
            self._metrics.cycle("failed", 0.0)

    def _cycle(self, run: Run) -> None:
        started = run.clock.monotonic()
        options = CycleOptions(reconfigured=self._files.have_changed)
        report = run_cycle(run, self._files.policy, self._files.schedulers, options)
        if report.ended == "stopped":
            return
        self._has_completed_a_cycle = True
        if report.plan:
            self._metrics.dry_run.show(report.plan)
        self._metrics.holds(report.complaints_by_cause)
        self._metrics.cycle("completed", run.clock.monotonic() - started)
