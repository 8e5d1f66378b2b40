"""Users and their examples: readers, sources, splits, partitions and demo data."""
