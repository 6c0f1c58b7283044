"""Put a failure in one line, with the name of the plugin in which it arose."""

import traceback

from restow._base.errors import RestowError
from restow._scheduling.framework import POINTS, Plugin

_POINT_OF = {method: point[0].upper() + point[1:] for point, method in POINTS.items()}


def describe_failure(error: Exception) -> str:
    cause = str(error) if isinstance(error, RestowError) else f"{type(error).__name__}: {error}"
    for frame, _ in reversed(list(traceback.walk_tb(error.__traceback__))):
        plugin, point = frame.f_locals.get("self"), _POINT_OF.get(frame.f_code.co_name)
        if point and isinstance(plugin, Plugin):
            return f'running {point} plugin "{plugin.name}": {cause}'
    return cause
