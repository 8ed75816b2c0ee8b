"""Where each version of CPython keeps what c2sys reads, on a 64-bit CPU."""

import struct
from typing import NamedTuple

_COOKIE = b"xdebugpy"
_DEBUG_OFFSETS = struct.Struct("<8sQQ46Q")
DEBUG_OFFSETS_SIZE = _DEBUG_OFFSETS.size
# Every field that is read lies this near the start of a frame, and of a code object.
FRAME_SIZE, CODE_SIZE = 96, 144


class Inlining(NamedTuple):
    """Describes a specialised instruction that runs a special method with no call of the frame evaluator."""

    method: str
    opcode: int
    # The instruction that it is a special case of.
    general_opcode: int
    # The longest run of opcodes that mean nothing, by which the interpreter's table of instructions is found.
    unused: range


class Layout(NamedTuple):
    """The offsets of fields, in bytes. Each is named after its structure."""

    runtime_interpreters: int
    interpreter_next: int
    interpreter_threads: int
    # sys.modules.
    interpreter_modules: int
    thread_next: int
    # It leads to the innermost frame: directly from 3.13, and through a _PyCFrame before.
    thread_frame: int
    cframe_frame: int | None
    # The newest chunk of the thread's frames.
    thread_chunk: int
    # How deep C may yet recurse, in the versions that count that apart.
    thread_c_recursion: int | None
    frame_previous: int
    frame_code: int
    frame_instruction: int
    frame_globals: int
    frame_function: int
    # Who owns the frame: its thread, a generator, or the loop itself.
    frame_kind: int
    # The same, but None in 3.11, which has no entry frames to tell from the others.
    frame_owner: int | None
    generator_frame: int
    code_file: int
    code_qualname: int
    code_line_table: int
    code_first_line: int
    code_instructions: int
    # The index of the first instruction of its body.
    code_first_resume: int
    # Whether each code object holds a number that no other has had.
    code_has_version: bool
    # Where the letters of a string begin, if they are all ASCII and if not.
    ascii_text: int
    other_text: int
    # The instruction that inlines a call in spite of a frame evaluator, if the version has one.
    inlining: "Inlining | None"


_3_11 = Layout(
    runtime_interpreters=40,
    interpreter_next=0,
    interpreter_threads=16,
    interpreter_modules=888,
    thread_next=8,
    thread_frame=56,
    cframe_frame=8,
    thread_chunk=296,
    thread_c_recursion=None,
    frame_previous=48,
    frame_code=32,
    frame_instruction=56,
    frame_globals=8,
    frame_function=0,
    frame_kind=69,
    frame_owner=None,
    generator_frame=80,
    code_file=112,
    code_qualname=128,
    code_line_table=136,
    code_first_line=72,
    code_instructions=184,
    code_first_resume=168,
    code_has_version=False,
    ascii_text=48,
    other_text=72,
    inlining=Inlining("__getitem__", 19, 25, range(181, 255)),
)
_3_12 = _3_11._replace(
    interpreter_threads=72,
    interpreter_modules=944,
    cframe_frame=0,
    thread_chunk=232,
    thread_c_recursion=36,
    frame_previous=8,
    frame_code=0,
    frame_globals=24,
    frame_function=16,
    frame_kind=70,
    frame_owner=70,
    generator_frame=72,
    code_first_line=68,
    code_instructions=192,
    code_first_resume=176,
    code_has_version=True,
    ascii_text=40,
    other_text=56,
    inlining=None,
)
_FIXED = {(3, 11): _3_11, (3, 12): _3_12}

# From 3.13, _PyRuntime begins with _Py_DebugOffsets, a table that says where most fields are. It has a group of words
# for each structure. These are the first words of the groups for the interpreter, the thread, the frame and the code.
_GROUPS = {(3, 13): (3, 16, 25, 31), (3, 14): (3, 19, 28, 36)}
_INLINING_IN_3_13 = Inlining("__init__", 162, 53, range(119, 149))


def layout_of(version: tuple[int, int], runtime: bytes) -> Layout | None:
    """Find the layout of a build, if that is known. `runtime` is the start of _PyRuntime."""
    if version not in _GROUPS:
        return _FIXED.get(version)
    if len(runtime) < _DEBUG_OFFSETS.size or not runtime.startswith(_COOKIE) or is_free_threaded(runtime):
        return None
    words = _DEBUG_OFFSETS.unpack_from(runtime)[3:]
    interpreter, thread, frame, code = (words[first:] for first in _GROUPS[version])
    layout = _3_12._replace(
        runtime_interpreters=words[2],
        interpreter_next=interpreter[2],
        interpreter_threads=interpreter[3],
        interpreter_modules=interpreter[{(3, 13): 5, (3, 14): 6}[version]],
        thread_next=thread[2],
        thread_frame=thread[4],
        cframe_frame=None,
        thread_chunk=thread[7],
        thread_c_recursion=52 if version == (3, 13) else None,
        frame_previous=frame[1],
        frame_code=frame[2],
        frame_instruction=frame[3],
        frame_kind=frame[5],
        frame_owner=frame[5],
        code_file=code[1],
        code_qualname=code[3],
        code_line_table=code[4],
        code_first_line=code[5],
        code_instructions=code[9],
        code_first_resume=code[9] - 16,
        inlining=_INLINING_IN_3_13 if version == (3, 13) else None,
    )
    # The fields that the table leaves out are where they are in 3.12 only if objects begin as they do there.
    is_usual = (layout.code_file, layout.frame_instruction) == (_3_12.code_file, _3_12.frame_instruction)
    return layout if is_usual and max(frame[1:6]) < FRAME_SIZE and max(code[1:6]) < CODE_SIZE else None


def is_free_threaded(runtime: bytes) -> bool:
    return runtime.startswith(_COOKIE) and any(runtime[16:24])
