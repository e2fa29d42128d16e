"""Exceptions whose class determines what happens to the file that is being processed.

An `InvalidInputError` fails one file. A `FatalError` fails no file, and stops the command.
"""

from filefeed.core.errors import FatalError


class InvalidInputError(Exception):
    """The file cannot be ingested because of its content or type."""


class IncompleteInputError(InvalidInputError):
    """The file is invalid now, but may become valid if its writer has not finished."""


class UnreadableInputError(IncompleteInputError):
    """The file has no read permission, which its writer may still grant."""


class FileUnavailableError(Exception):
    """The file does not exist, is open for writing, or is locked by another ingester."""


class TransientError(FatalError):
    """An error of the environment, such as a full disk. It is retried while watching HOTFOLDER."""
