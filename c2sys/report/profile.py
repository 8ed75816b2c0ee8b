"""Running totals of profile samples."""

from collections.abc import Iterator

from c2sys.report.model import Caveat, Profile, ProfileRow, ProfileStack
from c2sys.report.sums import Cost, Costs
from c2sys.report.table import ROOM

CAP = 50_000

Place = tuple[str, str, str | None]
# A command, and its frames.
StackKey = tuple[str, tuple[str, ...]]


class ProfileTally:
    """The samples so far, by user function, by kernel function and by stack."""

    def __init__(self, hz: int, room: int = ROOM) -> None:
        self.hz = hz
        self.lost = 0
        self.user: Costs[Place] = Costs(CAP, Cost, room)
        self.kernel: Costs[Place] = Costs(CAP, Cost, room)
        self.stacks: Costs[StackKey] = Costs(CAP, Cost, room)

    def absorb(self, profile: Profile) -> None:
        self.lost += profile.lost
        for table, rows in ((self.user, profile.user), (self.kernel, profile.kernel)):
            for row in rows:
                table.add(None if row.other else (row.command or "", row.module or "", row.function), row.samples)
        for stack in profile.stacks:
            key = None if stack.frames is None else (stack.command or "", tuple(stack.frames))
            self.add_stack(key, stack.samples, stack.sources or [])

    def add_stack(self, key: StackKey | None, samples: int, sources: list[list[str]]) -> None:
        self.stacks.add(key, samples)
        if key and any(sources) and (row := self.stacks.rows.get(key)):
            row.add_sources(sources, len(key[1]))

    def caveats(self) -> Iterator[Caveat]:
        yield from self.user.caveats("the profile", "user functions")
        yield from self.kernel.caveats("the profile", "kernel functions")
        yield from self.stacks.caveats("the profile", "stacks")

    def finish(self) -> Profile:
        stacks = [
            ProfileStack(key[0], list(key[1]), row.count, sources=row.listed_sources())
            if key
            else ProfileStack(None, None, row.count, True)
            for key, row in self.stacks.ranked()
        ]
        return Profile(
            self.hz, sum(row.samples for row in stacks), self.lost, _rows(self.user), _rows(self.kernel), stacks
        )


def _rows(table: Costs[Place]) -> list[ProfileRow]:
    return [
        ProfileRow(*key, row.count) if key else ProfileRow(None, None, None, row.count, True)
        for key, row in table.ranked()
    ]
