"""Everything that another package needs to add a scheduler plugin or a descheduling strategy.

Offer a subclass of `Plugin` in the entry-point group `restow.scheduler_plugins`,
or one of `Strategy` in `restow.strategies`, under the class's name.
Of the objects that they are handed, the attributes listed in docs/reference/python.md are stable.
"""

from restow._cluster.columns import Mask, Vector
from restow._cluster.node import Node
from restow._cluster.pod import Pod
from restow._cluster.state import ClusterState
from restow._config.problems import Problem
from restow._scheduler_model.framework import (
    Api,
    Attempt,
    Check,
    FilterProfile,
    Nomination,
    Plugin,
    Wait,
)
from restow._scheduler_model.judgement import Judgement
from restow._strategies.framework.proposals import Complaint, Concern, Goal, Proposal
from restow._strategies.framework.strategy import Strategy, Survey
from restow._strategies.framework.view import View

Profile = FilterProfile

__all__ = [
    "Api",
    "Attempt",
    "Check",
    "ClusterState",
    "Complaint",
    "Concern",
    "Goal",
    "Judgement",
    "Mask",
    "Node",
    "Nomination",
    "Plugin",
    "Pod",
    "Problem",
    "Profile",
    "Proposal",
    "Strategy",
    "Survey",
    "Vector",
    "View",
    "Wait",
]
