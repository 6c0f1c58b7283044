"""Which of a pod's stopped containers a strategy looks at."""

from restow._cluster.pod import Pod, Trouble


def troubles_of(pod: Pod, *, init: bool, ephemeral: bool = False) -> list[Trouble]:
    wanted = {"app": True, "init": init, "ephemeral": ephemeral}
    return [trouble for trouble in pod.status.troubles if wanted[trouble.group]]
