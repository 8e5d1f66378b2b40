"""Methods. Every `Method` declared in a file here can be run by its name.

Each imports its work when it runs, so that `list` needs no PyTorch.
"""
