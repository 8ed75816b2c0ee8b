"""Running totals of profile samples."""

from collections.abc import Iterator

from c2sys.report.model import Caveat, Profile, ProfileRow, ProfileStack
from c2sys.report.tally import Table
from c2sys.report.warnings import Code

CAP = 50_000

Place = tuple[str, str, str | None]


class ProfileTally:
    """The samples so far, by user function, by kernel function and by stack."""

    def __init__(self, hz: int, room: int = 1) -> None:
        self.hz = hz
        self.lost = 0
        self.user: Table[Place] = Table(CAP, room)
        self.kernel: Table[Place] = Table(CAP, room)
        self.stacks: Table[tuple[str, tuple[str, ...]]] = Table(CAP, room)

    def absorb(self, profile: Profile) -> None:
        self.lost += profile.lost
        for table, rows in ((self.user, profile.user), (self.kernel, profile.kernel)):
            for row in rows:
                table.add(None if row.other else (row.command or "", row.module or "", row.function), row.samples)
        for stack in profile.stacks:
            self.stacks.add(None if stack.frames is None else (stack.command or "", tuple(stack.frames)), stack.samples)

    def caveats(self) -> Iterator[Caveat]:
        if any(table.is_capped for table in (self.user, self.kernel, self.stacks)):
            yield Caveat(
                Code.CAPPED.value, f"the profile has functions or stacks past the cap of {CAP}; one row sums them"
            )

    def finish(self) -> Profile:
        stacks = [
            ProfileStack(key[0], list(key[1]), samples) if key else ProfileStack(None, None, samples, True)
            for key, samples, _ in self.stacks.ranked()
        ]
        return Profile(
            self.hz, sum(row.samples for row in stacks), self.lost, _rows(self.user), _rows(self.kernel), stacks
        )


def _rows(table: Table[Place]) -> list[ProfileRow]:
    return [
        ProfileRow(*key, samples) if key else ProfileRow(None, None, None, samples, True)
        for key, samples, _ in table.ranked()
    ]
