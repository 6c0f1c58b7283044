"""Store a roll as it goes, and notice when another process has taken it over or given it up."""

import uuid
from typing import Final

from msgspec.structs import replace

from restow._base.errors import RestowError
from restow._kube.errors import StoppedError
from restow._rebalancer.run import Run
from restow._stored.config_map import ROLLS_KEY
from restow._stored.roll import HEARTBEAT_SECONDS, Roll, Stage

_LAST_WRITE_SECONDS: Final = 5.0
# While a command runs, the heartbeat is quick, so that a second drain can soon tell whether this
# one is alive.
_COMMAND_HEARTBEAT_SECONDS: Final = 3.0
_LISTENING_SECONDS: Final = 3 * _COMMAND_HEARTBEAT_SECONDS


class RollKeeper:
    """Keeps one roll in the ConfigMap under `name`, where a second run of the drain finds it."""

    def __init__(self, run: Run, name: str) -> None:
        self._run, self._journal, self._name = run, run.journal, name
        self._process = uuid.uuid4().hex[:12]
        self._saved: Roll | None = None
        self._found = run.journal.stored.rolls.get(name)  # the roll as this drain found it
        self._last_beat = run.clock.monotonic()
        self.lost = ""  # "taken over" or "given up", once the roll is no longer this process's

    def refuse_to_repeat_commands(self) -> None:
        """Raise if another process runs this roll's commands, since each would then run twice."""
        run, found = self._run, self._found
        if found and found.at(Stage.COMMAND) and found.is_running(run.clock.now()):
            ends_at = run.clock.monotonic() + _LISTENING_SECONDS
            run.wait_for("a sign that the earlier drain still runs", lambda: False, ends_at)
        stored = self._journal.load().rolls.get(self._name)
        if stored != found and any(it and it.has_command for it in (found, stored)):
            advice = "let it end, or stop it before you run this again"
            raise RestowError(f"another process is at work on the drain of {self._name}; {advice}")

    def save(self, roll: Roll) -> bool:
        """Store the roll. Return False if that failed and it has a command, and so must wait."""
        try:
            if self._saved:
                self._journal.load()
            self._check()
            if self.lost:
                return True
            self._saved = replace(roll, process=self._process, seen_at=int(self._run.clock.now()))
            self._journal.keep_roll(self._name, self._saved)
            self._journal.sync()
        except StoppedError:
            raise
        except RestowError:
            return not roll.has_command
        if roll.has_command and self._journal.has_unsaved_rolls:
            why = self._journal.stored.unreadable.get(ROLLS_KEY) or self._journal.stored.doubt
            raise RestowError(f"--then must store which nodes are done, but {why}")
        return True

    def heartbeat(self) -> None:
        """Show `restow status` that the drain is still running. Call this often."""
        self._check()
        if not self._saved:
            return
        pause = _COMMAND_HEARTBEAT_SECONDS if self._saved.at(Stage.COMMAND) else HEARTBEAT_SECONDS
        if (now := self._run.clock.monotonic()) >= self._last_beat + pause:
            self._last_beat = now
            self.save(self._saved)

    def close(self, roll: Roll, *, complete: bool) -> None:
        """Store or forget the roll at its end, and remove its finished nodes from stopped rolls."""
        if self.lost or not self._saved:
            return
        state, now = self._run.cache.state, self._run.clock.now()
        done = {node.uid for node in roll.at(Stage.DONE)}
        for name, other in self._journal.stored.rolls.items():
            if name == self._name or other.is_running(now):
                continue
            if roll.has_command or not other.has_command:
                nodes = tuple(node for node in other.nodes if node.uid not in done)
                other = replace(other, nodes=nodes)
            if not other.has_progress(state):
                self._journal.keep_roll(name, None)
            elif other != self._journal.stored.rolls[name]:
                self._journal.keep_roll(name, other)
        stays = not complete and roll.has_progress(state)
        self._journal.keep_roll(self._name, replace(roll, process="") if stays else None)
        self._journal.try_sync(self._run.even_after_stop(_LAST_WRITE_SECONDS))

    def _check(self) -> None:
        stored = self._journal.stored.rolls.get(self._name)
        if self._saved and not (stored and stored.process == self._process):
            self.lost = "taken over" if stored else "given up"
