"""Plans that strain a report: a very large one, a hostile one, and one with every part."""

from dataclasses import replace

import msgspec
import numpy as np

from restow._cluster.columns import NodeColumns
from restow._cluster.node import Node
from restow._cluster.placement import ZONE, Taint
from restow._cluster.values import FrozenMap
from restow._planning.plan import Cause, Hold, How, Notice, Place
from restow._strategies.framework.proposals import Emptied, Kept, Placed
from tests.support import plans
from tests.support.builders import node, workload

HOSTILE = '</script><img src=x onerror="window.hit=1">[bold red]$style\x1b[2J\x07\u202e<!--'
_LEVEL = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
LEVELLING = plans.policy_document(_LEVEL)


def stretched_plan(nodes, moves, holds, *, text=""):
    """A real plan's move, repeated over many nodes. `text` ends every name and message."""
    plan = plans.plan([node("n1"), node("n2"), workload("web", "n1 n1 n1", cpu="1")], _LEVEL)
    random = np.random.default_rng(1)
    columns = NodeColumns(
        Node(
            name=f"node-{at:04}{text}",
            labels=FrozenMap({ZONE: f"zone-{at % 3}{text}", "rack": f"r{at % 50:02}{text}"}),
            taints=(Taint(f"repair{text}", "", "NoSchedule"),) if at == 1 else (),
            allocatable=FrozenMap({"cpu": 1000, "memory": 1000, "pods": 110}),
        )
        for at in range(nodes)
    )
    before = random.beta(3, 3, nodes) * 100
    after = before.clip(25, 50)
    [move], [band], names = plan.moves, plan.bands, columns.names

    def pod(app, at):
        return msgspec.structs.replace(move.pod, name=f"{app}-{at}{text}", node=names[at % nodes])

    def requests(percent):
        amounts = (percent * 10).astype(np.int64)
        return {"cpu": amounts, "memory": amounts // 2, "pods": amounts // 20}

    def moved(at):
        node = names[-1 - at % nodes]
        target = {"landing": (Place(node, 1.0),), "booked_on": node}
        why = move.reason + text
        return msgspec.structs.replace(
            move, pod=pod("web", at), wave=1 + at % 3, reason=why, **target
        )

    def held(at):
        return Hold(pod("db", at), "default", move.strategy, text, Cause.NO_ROOM, f"full{text}")

    classes = {"judged": columns.everywhere, "under": before <= 20, "over": before > 50}
    return replace(
        plan,
        nodes=columns,
        pod_count=nodes * 30,
        before=requests(before),
        after=requests(after),
        moves=tuple(map(moved, range(moves))),
        holds=tuple(map(held, range(holds))),
        warnings=(Notice("Odd", f"something{text}"),),
        assumptions=(f"nothing{text}",),
        bands=(replace(band, percent={"cpu": before}, percent_after={"cpu": after}, **classes),),
    )


def consolidating_plan():
    """It frees nodes, places a pod, and has a move of every kind."""
    kind = {"node.kubernetes.io/instance-type": "m6i.xlarge"}
    nodes = [node(f"n{at}", labels=kind if at < 2 else {}) for at in range(5)]
    plan = plans.plan([nodes, workload("web", "n0 n0 n0", cpu="1")], _LEVEL)
    move = msgspec.structs.replace(plan.moves[0], landing=(Place("n4", 1.0),), booked_on="n4")
    return replace(
        plan,
        moves=tuple(
            msgspec.structs.replace(move, wave=wave, how=how, outage=how is How.EVICT)
            for wave, how in enumerate(How, 1)
        ),
        emptied=(Emptied("n0", 0.192), Emptied("n1", 0.192), Emptied("n2")),
        kept=(Kept("n3", "shop/db-0", "its volume is local", "NoNode"),),
        placed=(Placed("ml/train-0", "n4"),),
    )
