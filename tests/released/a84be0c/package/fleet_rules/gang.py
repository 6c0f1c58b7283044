from restow.plugins import Plugin, Wait


class Gang(Plugin):
    """Bind the pods labelled `gang: NAME` together, once `size` of them have room."""

    size: int = 2

    def permit(self, attempt, node):
        name = attempt.shape.labels.get("gang")

        def complete(state):
            members = (pod for pod in state.pods() if pod.shape.labels.get("gang") == name)
            return sum(1 for pod in members if pod.node and pod.live) >= self.size

        return Wait(complete, seconds=60) if name else None
