"""Starts c2sys's hook, and then gives way to the program's own sitecustomize.

Any Python that the command starts runs this, so it keeps to what all releases can parse.
"""

import os
import sys

try:
    if sys.version_info[:2] >= (3, 11) and sys.implementation.name == "cpython":
        __import__("c2sys_hook")
        sys.modules.pop("c2sys_hook").start()
    else:
        os.unsetenv("c2sys:unfit\t" + sys.version.split()[0])
finally:
    sys.path.remove(os.path.dirname(__file__))
    # Python 2 empties a module that it can no longer reach.
    _this = sys.modules.pop("sitecustomize")
__import__("sitecustomize")  # site expects the ImportError if there is none.
