"""usage, from Volcano: refuse nodes with high measured load, and prefer those with low load.

The filter uses the measurement alone. The score also counts pods that are too new to show in it,
so that a burst of pods doesn't fill one idle node.
"""

from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, field

from restow._base.clock import parse_duration
from restow._cluster.columns import Mask, Vector
from restow._cluster.load.source import KUBERNETES, LoadApi, Source, url_problems
from restow._cluster.quantity import CPU, MEMORY
from restow._config.problems import Problem
from restow._scheduler_model.framework import (
    MAX_SCORE,
    Attempt,
    Check,
    ConfigSection,
    Plugin,
    zeros,
)

_AVERAGED_SECONDS = 600
_Weight = Annotated[int, Meta(ge=0, le=1_000_000)]
_Percent = Annotated[int, Meta(ge=0, le=100)]
# Volcano's `metrics` block is a map of strings.
_Switch = bool | Literal["true", "false"]


class Thresholds(ConfigSection):
    cpu: _Percent = 80
    mem: _Percent = 80


class UsageTls(ConfigSection):
    insecure_skip_verify: _Switch = False


class UsageMetrics(ConfigSection):
    type: Literal["KubernetesMetrics", "prometheus", "prometheus_adaptor"] = "KubernetesMetrics"
    address: str = ""
    interval: str = "30s"
    tls: UsageTls = field(default_factory=UsageTls)
    skips_verify: _Switch = field(default=False, name="tls.insecureSkipVerify")

    def problems(self) -> Iterator[Problem]:
        if self.type == "prometheus":
            yield from url_problems("address", self.address)
        elif self.address:
            yield Problem("address", "is read only with type: prometheus")
        try:
            if parse_duration(self.interval) < 1:
                yield Problem("interval", "must be at least 1s")
        except ValueError as error:
            yield Problem("interval", str(error))


class usage(Plugin):  # noqa: N801 - a plugin goes by the name of its class
    weight: _Weight = field(default=5, name="usage.weight")
    cpu_weight: _Weight = field(default=1, name="cpu.weight")
    memory_weight: _Weight = field(default=1, name="memory.weight")
    thresholds: Thresholds = field(default_factory=Thresholds)
    enable_predicate: bool = True
    metrics: UsageMetrics = field(default_factory=UsageMetrics)

    @cached_property
    def source(self) -> Source:
        metrics = self.metrics
        if metrics.type == "prometheus":
            skips = {metrics.skips_verify, metrics.tls.insecure_skip_verify} & {True, "true"}
            return Source(
                LoadApi.PROMETHEUS, metrics.address, _AVERAGED_SECONDS, verifies_tls=not skips
            )
        return Source(LoadApi.ADAPTER) if metrics.type == "prometheus_adaptor" else KUBERNETES

    def filter(self, attempt: Attempt) -> Iterator[Check]:
        nodes, load = attempt.nodes, attempt.state.loads.attached.get(self.source)
        if load is None or not self.enable_predicate:
            return
        for resource, title, percent in (
            (CPU, "CPU", self.thresholds.cpu),
            (MEMORY, "memory", self.thresholds.mem),
        ):
            # A node whose load is not known reads 0, and passes.
            passes = load.reading(nodes, resource) * 100 <= load.room(nodes, resource) * percent
            yield Check(passes, f"the {title} load of the node exceeds the upper limit.")

    def score(self, attempt: Attempt, feasible: Mask) -> Vector:
        """Score from 0 to 100 times `usage.weight`. A node whose load is not known gets 0."""
        nodes, load = attempt.nodes, attempt.state.loads.attached.get(self.source)
        weights = {CPU: self.cpu_weight, MEMORY: self.memory_weight}
        if load is None or not sum(weights.values()):
            return zeros(nodes)
        idle = np.zeros(len(nodes))
        for resource, weight in weights.items():
            share = load.most(nodes, resource) / np.maximum(load.room(nodes, resource), 1)
            idle += weight * (1 - np.minimum(share, 1))
        scores = idle * (MAX_SCORE * self.weight / sum(weights.values())) * load.known(nodes)
        return np.asarray(scores + 1e-9).astype(np.int64)
