"""The report's plots, a file each."""
