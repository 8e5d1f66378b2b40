"""The public data sets, a file each: reader, home and demo, joined in a `Source`."""
