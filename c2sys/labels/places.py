"""A typed value at a known place, and the steps from it to its members and to what it points at."""

from dataclasses import dataclass

from c2sys.arch.passing import WORD, Piece, Pieces
from c2sys.errors import UsageError
from c2sys.labels.recipe import Form, Recipe
from c2sys.symbols.dwarf import Entry

UNBOUNDED = 1 << 62


@dataclass(frozen=True)
class Place:
    """Locates a value, or those pieces of it that can be read. With no type, it is one word."""

    kind: Entry | None
    pieces: Pieces
    # A bit field's first bit and width.
    bits: tuple[int, int] | None = None
    # For an address that has no type, because an offset was added to it: the type of what lies there.
    target: Entry | None = None

    def part(self, kind: Entry | None, offset: int, bits: tuple[int, int] | None = None) -> "Place":
        return Place(kind, tuple(piece._replace(start=piece.start - offset) for piece in self.pieces), bits)

    def pointee(self, kind: Entry | None) -> "Place":
        return Place(kind, (self.head(WORD).pointee(UNBOUNDED),))

    def head(self, size: int) -> Piece:
        """The piece with the first `size` bytes. Only in a register may it begin before them."""
        piece = locate(self.pieces, 0)
        if piece is None or piece.start + piece.size < size:
            raise UsageError("it is optimised out, or not in one general register; try another parameter or member")
        return piece

    def number(self, size: int, form: Form) -> Recipe:
        first, width = self.bits or (0, 8 * size)
        size = (first % 8 + width + 7) // 8
        if size > WORD:
            raise UsageError("it is wider than 64 bits; try another parameter or member")
        piece = self.part(None, first // 8).head(size)
        shift = first % 8 - 8 * piece.start
        bit_field = (shift, width) if shift or width % 8 else None
        if piece.in_memory:
            return Recipe(piece.register, (*piece.loads, piece.offset), 0, form, size, bit_field=bit_field)
        return Recipe(piece.register, piece.loads, piece.offset, form, size - piece.start, bit_field=bit_field)


def locate(pieces: Pieces, byte: int) -> Piece | None:
    """The piece that holds this byte, with its start counted from that byte. In memory, it is cut to begin there."""
    for piece in pieces:
        skipped = byte - piece.start
        if 0 <= skipped < piece.size:
            if piece.in_memory:
                return piece._replace(start=0, size=piece.size - skipped, offset=piece.offset + skipped)
            return piece._replace(start=-skipped)
    return None
