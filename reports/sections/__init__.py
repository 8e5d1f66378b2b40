"""The sections of a report's page. Each shows the finalists, and has other methods and details folded below.

A section is a function that takes a `Report` and returns a `Section`, or None if it has nothing to show. To add one,
write it in a new file here and add its import path to `SECTIONS`. Each `Plot` among its blocks is put on the page and
saved in `figures/`.
"""

SECTIONS = [
    f"reports.sections.{name}:section" for name in ("choice", "users", "prices", "leaks", "errors", "repeating")
]
"""In the order of the page. They are imported only when a page is written."""
