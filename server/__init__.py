"""The command line, the HTTP service and the engine process."""
