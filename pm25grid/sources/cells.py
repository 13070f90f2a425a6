"""Numbers and dates in table cells. Where two readings are possible, neither is guessed.

Columns are text indexed by line number, so that an error can name the line.
"""

import re
import unicodedata
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
from dateutil import parser

from pm25grid.errors import InputError

_BLANKS = {"", "-", "--", "—", "–", "-;", "/", "_", "na", "n/a", "#n/a", "nan", "null", "none"}
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?")


def bad_cell(label: str, column: pd.Series, cell: str, problem: str) -> InputError:
    line = column.index[(column == cell).to_numpy().argmax()]
    return InputError(f"{label}, line {line}: '{str(cell)[:60]}' {problem}")


def _plain(cell: str) -> str:
    return unicodedata.normalize("NFKC", cell).strip().lstrip("'").replace("−", "-")


def numbers(label: str, column: pd.Series, below_1000: bool = False) -> np.ndarray:
    """A column as floats, with NaN for blanks. Its cells together settle what a comma means."""
    codes, cells = pd.factorize(column)
    plain = [re.sub(r"(?<=\d)[ '’](?=\d{3}\b)", "", _plain(cell).lower()) for cell in cells]
    marks = {
        mark[1]
        for text in plain
        if (mark := re.search(r"([.,])\d+$", text)) and (below_1000 or not _GROUPED.fullmatch(text))
    }
    values = np.full(len(cells), np.nan)
    for i, text in enumerate(plain):
        if text in _BLANKS:
            continue
        if "," in text and not marks:
            raise bad_cell(label, column, cells[i], "could have a decimal or a thousands comma")
        if marks == {","}:
            text = re.sub(r"\.(?=\d{3}(,|$))", "", text) if not below_1000 else text
            text = text.replace(",", ".")
        elif marks == {"."}:
            text = re.sub(r",(?=\d{3}(\D|$))", "", text)
        if not _NUMBER.fullmatch(text):
            raise bad_cell(label, column, cells[i], "is not a number")
        values[i] = float(text)
    return values[codes]


def _instant(text: str, order: dict[str, bool]) -> datetime:
    text = re.sub(r"^(\d{8})(\d\d)$", r"\1 \2:00", text)
    text = re.sub(r"^(\d{4})\s*[年.]\s*(\d+)\s*[月.]\s*(\d+)\s*日?", r"\1-\2-\3 ", text)
    text = re.sub(r"(\d+)[时点]$", r"\1:00", text)
    text = re.sub(r"(?:UTC|GMT)(?=[+-]\d)", "", text)  # dateutil would invert the sign
    text, midnight = re.subn(r"(?<=[ T])24:00", "00:00", text)
    if re.match(r"\d{4}", text):
        order = {"yearfirst": True}
    # A part that the text lacks comes from the default, and two defaults give that away.
    first, second = (
        parser.parse(text, default=default, tzinfos=_zone, **order)
        for default in (datetime(2000, 1, 1), datetime(2004, 3, 3))
    )
    if first != second:
        raise ValueError(text)
    return first + timedelta(midnight)


def _zone(name: str | None, offset: int | None) -> int | None:
    if name and offset is None:
        raise ValueError(name)  # CST is Chicago as well as China
    return offset


def instants(label: str, column: pd.Series) -> tuple[np.ndarray, list[datetime]]:
    """A column's distinct dates or times, and each row's place among them."""
    codes, cells = pd.factorize(column)
    plain, failed = [_plain(cell) for cell in cells], ""
    orders = [{"yearfirst": False}]
    if not all(re.match(r"\d{4}", text) for text in plain):
        orders += [{"dayfirst": True}, {"yearfirst": True}]
    readings = []
    for order in orders:
        reading = []
        for cell, text in zip(cells, plain, strict=True):
            try:
                reading.append(_instant(text, order))
                if not _follows(text, reading[-1], order):
                    raise ValueError(text)
            except (ValueError, OverflowError):
                failed = failed or cell
                break
        else:
            readings.append(reading)
    if not readings:
        raise bad_cell(label, column, failed, "is not a date; write it like 2019-01-31")
    for cell, *options in zip(cells, *readings, strict=True):
        if len(set(options)) > 1:
            raise bad_cell(
                label, column, cell, "could be day or month first; write it like 2019-01-31"
            )
    return codes, readings[0]


def _follows(text: str, found: datetime, order: dict[str, bool]) -> bool:
    """False where dateutil fell back on another order than the one asked for."""
    if not (numeric := re.match(r"(\d\d?)[-/.](\d\d?)[-/.](\d+)", text)):
        return True
    found -= timedelta("24:00" in text)
    first = int(numeric[1])
    if order.get("yearfirst"):
        return len(numeric[3]) <= 2 and first == found.year % 100
    return first == (found.day if order.get("dayfirst") else found.month)
