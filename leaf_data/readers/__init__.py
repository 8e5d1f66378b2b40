"""Readers, one for each file format. Each hands its examples to a `CorpusWriter`."""
