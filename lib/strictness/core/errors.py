"""The errors that are shown without a traceback."""


class UserError(Exception):
    """A mistake in a file, parameter or command. The message names the cause."""


USER_ERRORS = (UserError, OSError)
