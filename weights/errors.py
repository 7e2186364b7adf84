class CheckpointError(Exception):
    """A checkpoint cannot be served. The message is for the user: it gives the cause and the remedy."""
