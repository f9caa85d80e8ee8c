"""The errors that the command line reports in one line, without a traceback."""


class IclabError(Exception):
    """Base of every error that iclab raises on purpose."""


class InputError(IclabError, ValueError):
    """An argument or a file is not what the function needs."""


class OutOfRangeError(InputError, IndexError):
    """An index lies past the end of an array."""


class OtherSettingsError(InputError):
    """A checkpoint belongs to a run with other settings, data or weights."""


class DownloadError(IclabError, OSError):
    """A data set or a model could not be fetched."""


class CorruptFileError(IclabError, OSError):
    """A file is there, but is damaged."""


class DivergedError(IclabError, ArithmeticError):
    """Training made a loss or a weight that is not finite."""
