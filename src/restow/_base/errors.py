"""The one kind of error that reaches a user as a message instead of a traceback."""


class RestowError(Exception):
    """Bad input or a failed call. The message names the cause and, where known, the fix."""
