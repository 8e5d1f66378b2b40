"""Studies. Every `Study` declared in a file here can be run by its name."""
