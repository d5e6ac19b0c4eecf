"""Arguments, progress, messages and the report page."""
