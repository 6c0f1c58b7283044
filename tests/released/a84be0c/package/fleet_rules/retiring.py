from restow.plugins import Complaint, Concern, Strategy


class LeaveRetiringNodes(Strategy, frozen=True, kw_only=True):
    """Move pods off the nodes that carry `label`."""

    extension_point = "deschedule"

    label: str = "retiring"

    def complaints(self, view):
        nodes = view.state.nodes
        staying = nodes.where(lambda node: self.label not in node.labels)
        for pod in view.in_order(view.pods()):
            if not staying[nodes.index[pod.node]]:
                reason = f"{pod.node} is retiring"
                yield Complaint(pod, reason, Concern.HARD_RULE, cured_on=staying)
