"""The tracer's side of the Python hook.

The hook takes itself out, at the first call after its probes have gone. All that is known of one process is kept in the
hook's own settings, so a forked child needs nothing more.
"""
