"""Errors that are the user's to fix. The command prints them without a traceback."""


class PerwattError(Exception):
    """Base of every error that perwatt raises on purpose."""


class InputError(PerwattError, ValueError):
    """Bad input. The message names the file, the line or key, and the remedy."""
