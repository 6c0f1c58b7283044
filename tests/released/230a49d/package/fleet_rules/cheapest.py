import numpy as np

from restow.plugins import Check, Plugin


class Cheapest(Plugin):
    """Prefer cheap nodes, and keep off those that cost more than `maxPrice`."""

    max_price: int = 100

    def filter(self, attempt):
        yield Check(self.prices(attempt.nodes) <= self.max_price, "node(s) cost too much")

    def score(self, attempt, feasible):
        return np.clip(100 - self.prices(attempt.nodes), 0, 100)

    def prices(self, nodes):
        labels = (node.labels.get("price", "0") for node in nodes.records)
        return nodes.cached((self, "prices"), lambda: np.array([int(label) for label in labels]))
