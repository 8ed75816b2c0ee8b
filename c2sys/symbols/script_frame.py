"""A frame of code that lies in no binary."""

from typing import NamedTuple


class ScriptFrame(NamedTuple):
    """A frame of Python code, or of code that a JIT has made. Only the first has a file."""

    name: str
    file: str | None = None
    line: int | None = None

    @property
    def source(self) -> str | None:
        """The file and the line, as a row's `sources` has it."""
        return f"{self.file.rpartition('/')[2]}:{self.line}" if self.file and self.line else None


# It stands for one or more frames of generated code that no map names.
UNNAMED_JIT = ScriptFrame("[jit]")
JIT_ADVICE = (
    "frames of generated code have no names, and go by [jit]; run node with --perf-basic-prof "
    "--interpreted-frames-native-stack, or Java with -XX:+PreserveFramePointer and then jcmd PID Compiler.perfmap"
)
