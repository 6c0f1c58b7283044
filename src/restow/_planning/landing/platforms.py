"""Find the nodes that the scheduler allows, but whose OS or architecture may not run a pod."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property
from typing import Final

from restow._cluster.pod import Pod
from restow._cluster.shape import Shape
from restow._cluster.state import ClusterState
from restow._strategies.framework.proposals import Drawback, KeptCause

OS: Final = "kubernetes.io/os"
ARCH: Final = "kubernetes.io/arch"


class Platforms:
    def __init__(self, state: ClusterState) -> None:
        self._state = state

    def drawbacks(self, pod: Pod) -> Iterator[Drawback]:
        """Yield the nodes of each other OS or architecture that the pod isn't known to run on."""
        nodes, shape = self._state.nodes, pod.shape
        labels = nodes.records[nodes.index[pod.node]].labels
        for key in (OS, ARCH):
            domains, own = nodes.domains(key), labels.get(key)
            for value, code in domains.values.items() if own else ():
                if value == own or _asks_for(shape, key, value):
                    continue
                if key == OS:
                    words = f"whose OS is {value}, while the pod runs on {own}"
                elif image := self._unproven_image(shape, value):
                    words = f"whose architecture is {value}, on which no pod of {image} runs"
                else:
                    continue
                yield Drawback(KeptCause.PLATFORM, words, domains.code == code)

    def _unproven_image(self, shape: Shape, architecture: str) -> str | None:
        images = (container.image for container in shape.containers)
        return next((it for it in images if it not in self._images_running[architecture]), None)

    @cached_property
    def _images_running(self) -> defaultdict[str, set[str]]:
        """The images of Ready pods, by architecture. Only a mixed cluster asks for them."""
        found: defaultdict[str, set[str]] = defaultdict(set)
        for node in self._state.nodes.records:
            pods = (pod for pod in self._state.pods_on(node.name) if pod.ready and not pod.planned)
            images = (container.image for pod in pods for container in pod.shape.containers)
            found[node.labels.get(ARCH, "")].update(images)
        return found


def _asks_for(shape: Shape, key: str, value: str) -> bool:
    """Whether the pod's node selector or node affinity asks for this value of the label."""
    terms = (*(shape.node_rule.terms or ()), *(each.term for each in shape.node_preferences))
    return any(
        rule.key.removeprefix("beta.") == key and rule.operator == "In" and value in rule.values
        for selector in (shape.node_rule.selector, *(term.labels for term in terms))
        for rule in selector.requirements
    )
