"""The report as JSON."""

import json
from typing import Any

from c2sys.report.codec import to_json
from c2sys.report.model import Report


def render(report: Report) -> str:
    return _layout(to_json(report), "") + "\n"


def _layout(value: Any, indent: str) -> str:
    """Indent JSON with each row of a table on one line, so that saved reports read and diff well."""
    inner = indent + "  "
    if isinstance(value, list) and value and isinstance(value[0], dict):
        show = _layout if "outcomes" in value[0] or "options" in value[0] else lambda row, _: json.dumps(row)
        return "[\n" + ",\n".join(inner + show(row, inner) for row in value) + f"\n{indent}]"
    if isinstance(value, dict) and any(isinstance(item, list | dict) for item in value.values()):
        members = (f"{inner}{json.dumps(key)}: {_layout(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(members) + f"\n{indent}}}"
    return json.dumps(value)
