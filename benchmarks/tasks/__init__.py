"""Tasks. Every `Task` declared in a file here can be run by its name."""
