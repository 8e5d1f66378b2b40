"""The promise that what a release stored opens whole in every later one, tested on what each release really stored.

`record.py` records a release. Its records are never edited afterwards.
"""
