"""ImageLocality: favour nodes that hold a pod's images, the more so if many nodes hold them."""

from array import array
from typing import NamedTuple

import numpy as np

from restow._cluster.columns import Mask, NodeColumns, Vector
from restow._cluster.versions import Since
from restow._scheduler_model.framework import MAX_SCORE, Attempt, Plugin, zeros
from restow._scheduler_model.sampling import arrival_order

_SMALLEST_BYTES = 23 * 2**20
_LARGEST_BYTES_PER_IMAGE = 1000 * 2**20


class _Image(NamedTuple):
    size_bytes: int  # as the first node with this name reported it
    nodes: "array[int]"


class ImageLocality(Plugin):
    def score(self, attempt: Attempt, feasible: Mask) -> Vector:
        nodes, wanted = attempt.nodes, [each.image for each in attempt.shape.containers]
        if attempt.state.version >= Since.IMAGE_VOLUMES_SCORED:
            wanted += attempt.shape.volumes.images
        images = nodes.cached_lasting("images", lambda: _index(nodes))
        found = [image for each in wanted if (image := images.get(_tagged(each)))]
        if not found:
            return zeros(nodes)
        present = zeros(nodes).copy()
        for image in found:
            present[image.nodes] += int(image.size_bytes * (len(image.nodes) / len(nodes)))
        largest = _LARGEST_BYTES_PER_IMAGE * len(wanted)
        above = np.clip(present, _SMALLEST_BYTES, largest) - _SMALLEST_BYTES
        return MAX_SCORE * above // (largest - _SMALLEST_BYTES)


def _tagged(image: str) -> str:
    return image if image.rfind(":") > image.rfind("/") else f"{image}:latest"


def _index(nodes: NodeColumns) -> dict[str, _Image]:
    index: dict[str, _Image] = {}
    for at in arrival_order(nodes):
        for image in nodes.records[at].images:
            for name in image.names or ():
                if name not in index:
                    size_bytes = min(max(image.size_bytes, 0), 2**50)
                    index[name] = _Image(size_bytes, array("i", [at]))
                elif index[name].nodes[-1] != at:
                    index[name].nodes.append(at)
    return index
