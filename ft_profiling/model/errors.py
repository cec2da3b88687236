"""The error that users are meant to read."""


class InputError(ValueError):
    """A path, file or argument cannot be used. The message is one line that names the cause."""
