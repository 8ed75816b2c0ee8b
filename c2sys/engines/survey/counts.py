"""Adding up a survey's syscalls as they end."""

from c2sys.engines.survey.routes import Route
from c2sys.report.sums import Cost, SyscallCount
from c2sys.report.survey import SurveyTally

_MOST_PENDING = 500


class Counts:
    """Sums like syscalls before it passes them to the tally, where each touches a row for every frame."""

    def __init__(self, files: bool) -> None:
        self._by_name: dict[str, SyscallCount] = {}
        self._by_route: dict[tuple[Route, str], Cost] = {}
        self.tally = SurveyTally(files)

    def add(self, route: Route, name: str, result: int, time_ns: int, is_wait: bool, times: int) -> None:
        """With `times` at -1, take a syscall back."""
        row = self._by_name.get(name) or self._by_name.setdefault(name, SyscallCount())
        row.count += times
        row.time_ns += time_ns
        row.add_result(name, result, times)
        cost = self._by_route.get((route, name)) or self._by_route.setdefault((route, name), Cost())
        cost.count += times
        cost.time_ns += time_ns
        cost.wait_ns += time_ns * is_wait
        if len(self._by_route) > _MOST_PENDING:
            self.flush()

    def flush(self) -> None:
        for name, row in self._by_name.items():
            self.tally.syscalls.add(name, row, row.count, 0)
        for (route, name), cost in self._by_route.items():
            self.tally.add_stack(route.names, route.functions, name, cost)
            if route.sources:
                self.tally.add_sources((route.names, name), [[each] if each else [] for each in route.sources])
        self._by_name.clear()
        self._by_route.clear()
