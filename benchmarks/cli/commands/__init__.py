"""The commands. They import heavy libraries only as they run, so that `--help` and usage errors need not wait."""
