"""A survey, for people: which functions explain its time, and what to run next."""
