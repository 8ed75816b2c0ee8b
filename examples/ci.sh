#!/bin/sh
# One step for any CI: hold `maintain` to its budgets and to the baseline that is kept in the repository.
#
#     examples/ci.sh BASELINE COMMAND...          check
#     RENEW=1 examples/ci.sh BASELINE COMMAND...  record a new baseline, to be reviewed and committed
set -eu
baseline=$1
shift

if [ -n "${RENEW:-}" ]; then
    set -- --json "$baseline" maintain -- "$@"
else
    set -- --baseline "$baseline" --max-growth 10 --no-new-syscalls --html build/syscalls.html maintain -- "$@"
fi
exec c2sys -q --tree --max 8@maintain --max fsync=0 "$@"
