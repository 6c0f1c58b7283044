"""MakeRoom: move a few pods, so that one that fits no node can run."""

from typing import Annotated

from msgspec import Meta

from restow._policy.args import Count
from restow._strategies.framework.strategy import ScopedStrategy, Survey
from restow._strategies.framework.view import View
from restow._strategies.room.waiting import WaitingPods


class MakeRoom(ScopedStrategy, frozen=True, kw_only=True):
    """Free a node for each Pending pod in scope that no node fits, with the fewest moves."""

    extension_point = "balance"

    min_pending_seconds: Count = 120
    max_moves: Annotated[int, Meta(ge=1, le=100)] = 5

    def start(self, view: View) -> Survey:
        return WaitingPods(view, self, self.min_pending_seconds, self.max_moves)
