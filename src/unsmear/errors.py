"""Failures that the user can act on. The command line prints them as one line, with no traceback."""


class UnsmearError(Exception):
    """The work failed for a reason outside the program: a bad file, a missing extra."""


class UsageError(UnsmearError, ValueError):
    """The request is impossible. The message names the parameter."""
