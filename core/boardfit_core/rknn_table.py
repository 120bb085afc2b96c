"""RKNN's "Network Layer Information Table", which the converter and the board's library print but do not return."""

from __future__ import annotations

import math
import re
from typing import NamedTuple

_PREFIX = re.compile(r"\x1b\[[\d;]*m|^\s*[DIWE] RKNN: *(\[[\d:.]+\])?")
_ROW = re.compile(r"\s*\d+\s+(\S+)\s+(\S+)\s+(NPU|CPU|GPU)\s+\S+\s+(\S+)\s(.*)")
_FIGURE = re.compile(r"\s*(?:[\d.%/]+|\\|-)(?=\s|$)")
_SHAPE = re.compile(r"\(([\d,]{1,80})\)")
_NUMBER = re.compile(r"\d{1,18}(\.\d+)?")


class Row(NamedTuple):
    name: str
    op: str
    target: str
    """NPU, CPU or GPU."""
    dtype: str
    output_elements: int
    cycles: float
    """The compiler's estimate; 0 off the NPU."""
    time_us: float | None
    """Only a board's table has times."""


def read_tables(log: str) -> list[list[Row]]:
    """Every layer table in `log`. A board prints one as the model loads, and one with times for each inference."""
    tables: list[list[Row]] = []
    header = ""
    for line in log.split("\n"):
        line = _PREFIX.sub("", _PREFIX.sub("", line)).rstrip()
        if line.split()[:4] == ["ID", "OpType", "DataType", "Target"]:
            header = line
            tables.append([])
        elif header and (match := _ROW.match(line)):
            tables[-1].append(_row(match, header))
        elif line.endswith("Table"):
            header = ""
    return [table for table in tables if table]


def _row(match: re.Match[str], header: str) -> Row:
    """Columns cannot be cut by position, since long cells push the rest along, nor counted, since some are blank."""
    op, dtype, target, output_shape, rest = match.groups()
    figures: list[str] = []
    end = 0
    while figure := _FIGURE.match(rest, end):
        figures += figure.group().strip().split("/")
        end = figure.end()
    numbers = [float(text) if _NUMBER.fullmatch(text) else 0.0 for text in figures] + [0.0] * 4
    # The cycles for memory, for the NPU and in all come first, in one column or in three, and the time after them.
    has_cycles = "Cycles" in header
    name = rest[end:].strip()
    shape = _SHAPE.match(output_shape)
    return Row(
        name=name.partition(":")[2] or name or op,
        op=op,
        target=target,
        dtype=dtype.lower(),
        output_elements=math.prod(int(size) for size in shape.group(1).split(",") if size) if shape else 0,
        cycles=numbers[2] if has_cycles else 0.0,
        time_us=numbers[3 if has_cycles else 0] if "Time(us)" in header else None,
    )
