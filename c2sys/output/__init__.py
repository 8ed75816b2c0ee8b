"""A file for each format. They are given finished reports and events, and know no engine."""
