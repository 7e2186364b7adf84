"""Load tests. From a clone: `python -m load_tests --help`."""
