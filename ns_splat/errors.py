"""The error that users see as one line."""


class InputError(Exception):
    """Input that cannot be used. The message is one line that names the file or flag and the cause."""
