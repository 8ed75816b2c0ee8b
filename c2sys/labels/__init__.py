"""--label: an expression, compiled for each function into loads that either engine can make."""
