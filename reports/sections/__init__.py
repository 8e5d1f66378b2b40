"""The sections of a report's page.

A section is a function that takes a `Report` and returns a `Section`, or None if it has nothing to show. To add one,
write it in a new file here and add its import path to `SECTIONS`. Each `Plot` among its blocks is put on the page and
saved in `figures/`.
"""

SECTIONS = [
    "reports.sections.record:results",
    "reports.sections.record:seen_inputs",
    "reports.sections.record:sweeps",
    "reports.sections.record:evidence",
    "reports.sections.leaks:trust_and_leaks",
    "reports.sections.errors:disagreements",
    "reports.sections.users:section",
    "reports.sections.users:incentives_section",
    "reports.sections.prices:section",
    "reports.sections.leaks:exposure",
    "reports.sections.errors:by_class",
    "reports.sections.record:learning",
    "reports.sections.paper:section",
    "reports.sections.record:settings",
    "reports.sections.record:repeating",
]
"""In the order of the page. They are imported only when a page is written."""
