"""Errors that a user can put right. The command line prints them and exits with status 2."""


class UserError(Exception):
    """A mistake in what the user gave. The message names the file or setting, and the cause."""


class SettingsError(UserError):
    """An unknown or impossible setting."""


class DataError(UserError):
    """Market data that is missing, unreadable or not fit to train on."""


class RunError(UserError):
    """An output folder or checkpoint that cannot be used, or training that diverged."""
