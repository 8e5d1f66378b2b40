"""Frozen models behind narrow interfaces."""
