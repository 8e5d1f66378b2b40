"""The run folder's format, and the statistics, tables, plots and page made from it."""
