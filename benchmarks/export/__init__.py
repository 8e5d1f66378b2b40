"""`export`: write a saved method as the files that an app needs, with a JavaScript module and a page."""
