"""Play a plan's batches in the orders that a real cluster may take, and find one that goes wrong.

Only the scheduler model's filters and scores judge here. None of the planner's code does.
"""

import itertools
import math
from collections import Counter

from msgspec.structs import replace

from restow._planning.plan import How
from restow._stored.fence import Purpose, fence_of, fences_of, set_fences
from restow._stored.release import HASH_LABEL
from tests.rebalancer.controlled import controller_of, scheduling_queue, unscheduled_copy
from tests.support.builders import NAMESPACE, NOW, cluster, flatten, record

MOST_ORDERS = 6
# When the old pods go: before any replacement arrives, after all have, or at any time.
TIMINGS = ("early", "late", "at random")


def ancestor_of(move):
    return move.pod.origin or move.pod.name


class BatchPlayer:
    """Holds the cluster as the batches so far have left it, each pod where it was booked."""

    def __init__(self, objects, schedulers, rng):
        self._state, self._schedulers, self._rng = cluster(objects), schedulers, rng
        pods = (it for it in flatten(objects) if it["kind"] == "Pod")
        self._manifests = {pod["metadata"]["name"]: pod for pod in pods}
        self._names = {name: name for name in self._manifests}  # of each one's latest replacement
        self._run_queue(min)

    def faults(self, batch):
        """Say what can go wrong in this batch, and then take it as booked."""
        self._put_up_fences(batch)
        replacements = {
            ancestor_of(move): self._replacement(move) for move in batch if move.recreated
        }
        trials = itertools.product(self._orders(batch), TIMINGS)
        found = (self._play(batch, replacements, order, timing) for order, timing in trials)
        faults = list(itertools.islice(filter(None, found), 1))
        return faults + self._take_as_booked(batch, replacements)

    def _orders(self, batch):
        if math.factorial(len(batch)) <= MOST_ORDERS:
            return list(itertools.permutations(batch))
        shuffled = (self._rng.sample(batch, len(batch)) for _ in range(MOST_ORDERS - 1))
        return [batch[::-1], *shuffled]

    def _old_pod(self, move):
        return self._state.pod(NAMESPACE, self._names[ancestor_of(move)])

    def _replacement(self, move):
        name = ancestor_of(move)
        return record(unscheduled_copy(self._manifests[name], f"{self._names[name]}+", NOW))

    def _put_up_fences(self, batch):
        """A fence of an earlier batch stays only on a node that is emptied or kept for a pod."""
        state, booked = self._state, {move.booked_on for move in batch}
        waiting = {pod.key for pod in scheduling_queue(state)}
        fences = {
            node.name: None
            for node in state.nodes.records
            if (fence := fence_of(node))
            and (
                node.name in booked or not (fence.purpose is Purpose.EMPTY or fence.pod in waiting)
            )
        }
        set_fences(state, fences | {name: it for move in batch for name, it in move.fences})
        for fence in fences_of(state.nodes).values():
            if fence.pod in waiting:
                pod = state.pod(*fence.pod.split("/"))
                shape = replace(pod.shape, tolerations=(*pod.shape.tolerations, fence.toleration))
                state.put("Pod", replace(pod, shape=shape))

    def _play(self, batch, replacements, order, timing):
        """Tell the course of events if it leaves a booked replacement with no node."""
        state, rng, events = self._state, self._rng, []
        unsent, stopping = list(batch), []

        def has_node(move):
            new = state.pod(NAMESPACE, replacements[ancestor_of(move)].name)
            return bool(new and new.node)

        def is_overdue(move):
            """Whether its old pod has gone before a replacement that is created at once."""
            new = replacements.get(ancestor_of(move))
            is_late = new and not (self._is_stateful(move) or state.pod(NAMESPACE, new.name))
            return is_late and not self._old_pod(move)

        def end(moves):
            # A pod whose replacement starts first stays until that has a node.
            gone = [it for it in moves if it.how is not How.START_FIRST or has_node(it)]
            for move in gone:
                stopping.remove(move)
                state.delete("Pod", NAMESPACE, self._old_pod(move).name)
                events.append(f"{ancestor_of(move)} leaves {move.pod.node}")
            # A Pending pod backs off between its tries, so it can't overtake such a replacement.
            if gone and not any(map(is_overdue, batch)):
                events.extend(self._run_queue(rng.choice))
            return gone

        with state.trial():
            for move in order:
                # Evictions are sent in the plan's order, and a replacement may overtake the rest.
                while (move if timing == "at random" else batch[-1]) in unsent:
                    stopping.append(unsent.pop(0))
                    self._start(stopping[-1])
                chance = {"early": 1, "late": 0, "at random": 0.3}[timing]
                end([it for it in stopping if rng.random() < chance])
                if new := replacements.get(ancestor_of(move)):
                    if move in stopping and self._is_stateful(move):
                        end([move])
                    state.put("Pod", new)
                    events.append(self._schedule(new, rng.choice) or f"{new.name} waits")
            while end(list(stopping)):
                pass
            events.extend(self._run_queue(rng.choice))
            stuck = [it for it in batch if it.booked_on and not has_node(it)]
        if not stuck:
            return None
        names = ", ".join(f"{ancestor_of(it)}+ (booked on {it.booked_on})" for it in stuck)
        return f"{names} gets no node after: {'; '.join(events)}"

    def _is_stateful(self, move):
        return controller_of(self._manifests[ancestor_of(move)])["kind"] == "StatefulSet"

    def _start(self, move):
        old = self._old_pod(move)
        if move.how is How.START_FIRST:
            labels = {key: it for key, it in old.shape.labels.items() if key != HASH_LABEL}
            shape = replace(old.shape, labels=type(old.shape.labels)(labels))
            self._state.put("Pod", replace(old, shape=shape))
        else:
            self._state.set_terminating(old)

    def _schedule(self, pod, break_tie):
        state, profile = self._state, self._schedulers.profile(pod.shape.scheduler_name)
        feasible = profile.feasible(pod, state)
        if not feasible.any():
            return None
        node = break_tie([state.nodes.names[at] for at in profile.best(pod, state, feasible)])
        state.put("Pod", replace(pod, node=node))
        return f"{pod.name} takes {node}"

    def _run_queue(self, break_tie):
        queue = scheduling_queue(self._state)
        events = [event for pod in queue if (event := self._schedule(pod, break_tie))]
        return events and events + self._run_queue(break_tie)

    def _take_as_booked(self, batch, replacements):
        """Return a sentence for each node that the booked pods overfill."""
        state = self._state
        for move in batch:
            name = ancestor_of(move)
            state.delete("Pod", NAMESPACE, self._names[name])
            if new := replacements.get(name):
                self._names[name] = new.name
                state.put("Pod", replace(new, node=move.booked_on or ""))
        overfull = []
        for at, node in enumerate(state.nodes.names):
            pods = (pod for pod in state.pods_on(node) if pod.live)
            requested = sum((Counter(dict(pod.shape.requests)) for pod in pods), Counter())
            overfull += [
                f"as booked, {node} holds {amount} {resource} and has room for {room}"
                for resource, amount in requested.items()
                if amount > (room := state.nodes.allocatable(resource)[at])
            ]
        self._run_queue(min)
        return overfull
