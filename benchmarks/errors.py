class RaceError(Exception):
    """The race cannot go on, or its figures would mean nothing."""
