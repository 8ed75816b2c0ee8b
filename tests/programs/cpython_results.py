"""Run one module of CPython's own tests, and save how each of its cases ended: cpython_results.py MODULE FILE"""

import json
import sys
import unittest
from pathlib import Path


class Results(unittest.TextTestResult):
    def startTestRun(self):
        self.started = []

    def startTest(self, test):
        super().startTest(test)
        self.started.append(test.id())

    def by_case(self):
        endings = dict.fromkeys(self.started, "passed")
        endings |= {test.id(): "skipped" for test, _ in self.skipped}
        endings |= {test.id(): "failed" for test, _ in self.failures + self.errors}
        return endings | {test.id(): "passed unexpectedly" for test in self.unexpectedSuccesses}


def main(module, file):
    suite = unittest.defaultTestLoader.loadTestsFromName(f"test.{module}")
    results = unittest.TextTestRunner(resultclass=Results).run(suite)
    Path(file).write_text(json.dumps(results.by_case()))


if __name__ == "__main__":
    main(*sys.argv[1:])
