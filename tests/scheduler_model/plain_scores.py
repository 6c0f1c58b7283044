"""A slow, plain model of the scores. Each takes the nodes compared and gives a list, or None."""

import math

from restow._cluster.placement import HOSTNAME, TermKind, tolerated
from tests.scheduler_model.plain_filters import (
    constraints_of,
    domain_counts,
    same_domain,
    spread_count,
    term_holds,
)

MEBIBYTE = 2**20


def _by_highest(raw):
    return [100 * each // max(raw) if max(raw) else 0 for each in raw]


def taints(world, plugin, pod, nodes):
    def deters(taint):
        return taint.effect == "PreferNoSchedule" and not tolerated(taint, pod.shape.tolerations)

    return [100 - each for each in _by_highest([sum(map(deters, it.taints)) for it in nodes])]


def node_affinity(world, plugin, pod, nodes):
    terms = pod.shape.node_preferences + plugin._added_preferences
    raw = [sum(each.weight for each in terms if term_holds(each.term, node)) for node in nodes]
    return _by_highest(raw) if terms else None


def _counted(configured, requests):
    listed = [(each.name, each.weight or 1) for each in configured] or [("cpu", 1), ("memory", 1)]
    always = ("cpu", "memory", "ephemeral-storage")
    return [(name, weight) for name, weight in listed if name in always or requests.get(name)]


def fit(world, plugin, pod, nodes):
    strategy, asked = plugin.scoring_strategy, pod.shape.footprint.scored_when_incoming

    def points(node, name):
        supply, used = node.allocatable[name], asked.get(name, 0)
        for other in world.pods[node.name]:
            native = name in ("cpu", "memory")
            held = other.footprint.scored_when_placed if native else other.footprint.requests
            used += held.get(name, 0)
        if strategy.type == "LeastAllocated":
            return max(supply - used, 0) * 100 // supply
        full = min(used, supply) * 100 // supply
        ratio = strategy.requested_to_capacity_ratio
        return full if strategy.type == "MostAllocated" else ratio.score_at(full)

    def score(node):
        counted = _counted(strategy.resources, asked)
        parts = [(points(node, it), weight) for it, weight in counted if node.allocatable.get(it)]
        rounds = strategy.type == "RequestedToCapacityRatio"
        weights = sum(weight for part, weight in parts if part or not rounds)
        mean = sum(part * weight for part, weight in parts) / (weights or 1)
        return int(mean + 0.5 * rounds)

    return list(map(score, nodes))


def balance(world, plugin, pod, nodes):
    requests = pod.shape.requests
    names = [name for name, _ in _counted(plugin.resources, requests)]

    def score(node):
        full = [
            min((world.requested(node, name) + requests.get(name, 0)) / node.allocatable[name], 1)
            for name in names
            if node.allocatable.get(name)
        ]
        if len(full) < 3:
            return int((1 - (abs(full[0] - full[-1]) / 2 if full else 0)) * 100)
        mean = sum(full) / len(full)
        squares = sum((each - mean) * (each - mean) for each in full)
        return int((1 - math.sqrt(squares / len(full))) * 100)

    return list(map(score, nodes)) if any(map(requests.get, names)) else None


def spread(world, plugin, pod, nodes):
    constraints = constraints_of(world, plugin, pod, hard=False)
    if not constraints:
        return None
    strict = pod.shape.spread or plugin.defaulting_type == "List"
    keys = [each.topology_key for each in constraints if strict]
    counted = [node for node in nodes if all(key in node.labels for key in keys)]
    raw = dict.fromkeys((node.name for node in counted), 0.0)
    for each in constraints:
        key, counts = each.topology_key, domain_counts(world, each, pod, keys)
        size = len(counted) if key == HOSTNAME else len({it.labels.get(key) for it in counted})
        for node in (node for node in counted if key in node.labels):
            own = spread_count(world, each, pod, node)
            count = own if key == HOSTNAME else counts.get(node.labels[key], 0)
            raw[node.name] += count * math.log(size + 2) + (each.max_skew - 1)
    rounded = {name: int(each + 0.5) for name, each in raw.items()}
    low, high = min(rounded.values(), default=0), max(rounded.values(), default=0)
    scaled = {
        name: 100 * (high + low - it) // high if high else 100 for name, it in rounded.items()
    }
    return [scaled.get(node.name, 0) for node in nodes]


def pod_affinity(world, plugin, pod, nodes):
    own = [term for term in pod.shape.terms if term.kind is TermKind.PREFERENCE]
    credits = []
    for other, host in world.placed():
        credits += [(term, term.weight, host) for term in own if world.selects(term, other)]
        for term in other.shape.terms:
            hard = term.kind is TermKind.AFFINITY
            weight = plugin.hard_pod_affinity_weight if hard else term.weight
            if weight and world.selects(term, pod):
                credits.append((term, weight, host))
    credits = [(term.topology_key, *rest) for term, *rest in credits]
    uninterested = plugin.ignore_preferred_terms_of_existing_pods and not own
    if uninterested or not any(key in host.labels for key, _, host in credits):
        return None
    raw = [
        sum(weight for key, weight, host in credits if same_domain(key, node, host))
        for node in nodes
    ]
    return [int(100 * ((each - min(raw)) / (max(raw) - min(raw) or 1))) for each in raw]


def images(world, plugin, pod, nodes):
    def size_on(node, image):
        name = image if ":" in image.rpartition("/")[2] else f"{image}:latest"
        return next((each.size_bytes for each in node.images if name in each.names), 0)

    def score(node):
        present = 0
        for container in pod.shape.containers:
            holders = sum(bool(size_on(other, container.image)) for other in world.nodes)
            present += int(size_on(node, container.image) * (holders / len(world.nodes)))
        low, high = 23 * MEBIBYTE, 1000 * MEBIBYTE * len(pod.shape.containers)
        return 100 * (min(max(present, low), high) - low) // (high - low)

    return list(map(score, nodes))


SCORES = {
    "TaintToleration": taints,
    "NodeAffinity": node_affinity,
    "NodeResourcesFit": fit,
    "NodeResourcesBalancedAllocation": balance,
    "PodTopologySpread": spread,
    "InterPodAffinity": pod_affinity,
    "ImageLocality": images,
    "VolumeBinding": lambda *_: None,  # not in this version
    "DynamicResources": lambda *_: None,  # nor this one
}


def weighted_scores(world, profile, pod, nodes):
    scores = {it.name: SCORES[it.name](world, it, pod, nodes) for it in profile.plugins["score"]}
    return {
        name: [profile.weights[name] * each for each in points]
        for name, points in scores.items()
        if points is not None
    }
