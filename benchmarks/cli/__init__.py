"""The command line. It parses and prints; the work is in functions that Python users call too."""
