"""Failures that a user can fix. The command line prints these as one line, without a traceback."""


class LongtailError(ValueError):
    """A setting, a file or a saved model cannot be used as given."""


class DataError(LongtailError):
    """An input file or one of its values cannot be read."""


class CheckpointError(LongtailError):
    """A checkpoint is missing, damaged, too new, or not of the kind asked for."""
