"""ucontext and boost.context. Their switches are noticed and warned of, but not followed."""

from c2sys.runtimes.interface import Runtime, StackSwitch

RUNTIME = Runtime((StackSwitch(title="stack switch", symbols=("swapcontext", "setcontext", "jump_fcontext")),))
