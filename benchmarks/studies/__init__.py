"""Studies. Every `Study` declared in a file here can be run by its name. A figure imports its work when it is drawn."""
