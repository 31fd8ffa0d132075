"""Errors meant for users. Each message gives the value, the cause and the remedy."""


class Failure(Exception):
    """The job could not be done."""

    status = 1


class Misuse(Failure):
    """The command line or the configuration is wrong, so trying again cannot help."""

    status = 2
