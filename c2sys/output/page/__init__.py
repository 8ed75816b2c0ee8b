"""The one-file report of --html."""
