"""A table of numbers in delimited text. A few lines tell its layout, and NumPy then parses all of them."""

import csv
import math
import re
from collections.abc import Sequence

import numpy as np

from ..models.arguments import Array

# (separator, decimal mark). Where two read a file equally well, the earlier is right. A space stands for any blanks.
DIALECTS = [(separator, mark) for separator in ";\t|, " for mark in ".,"]
PROBES = 60  # lines, spread over the file, that tell its layout
CHUNK = 2**14  # lines parsed at a time: a fault is looked for, slowly, within one chunk
PLAIN = {".": str.maketrans("−", "-"), ",": str.maketrans("−,.", "-.,")}
COMMENT = re.compile(r"%|#(?!N/A|[A-Z/0]+[!?]|#+(?:[,;\t]|$))")  # a spreadsheet's #DIV/0! is a value
VALUE = re.compile(r"[-+−(]?[.,]?\d[\d.,\s]*([ed][-+]?\d+)?[-)%]?|[-+]?(nan|inf|infinity)|n/?a|#.*[!?a]", re.IGNORECASE)
DECIMAL_COMMA = re.compile(r"[-+−]?\d+(,\d+)?([eE][-+]?\d+)?")


class TextTable:
    """`names` has an entry for each of the `width` columns, or is empty. Errors count lines and columns from 1."""

    def __init__(self, text: str, header: bool | None, decimal: str | None) -> None:
        if "\0" in text:
            raise ValueError("it is not UTF-8 text: save it as CSV or .npy, or give its encoding, such as 'utf-16'")
        self.lines, self.numbers, comment = _content(text)
        if not self.lines:
            raise ValueError("it holds no samples")
        probes = self._probes()
        seen = " " + "".join(probes)
        dialects = [(s, m) for s, m in DIALECTS if decimal in (None, m) and s in seen and (s != m or '"' in seen)]
        self.separator, self.decimal = max(dialects, key=lambda dialect: _share_of_numbers(probes, *dialect))
        heading = self._take_heading(header)
        if self.separator == "," and decimal is None:
            self._settle_commas(heading or comment)
        self.rows = [_split(line, self.separator) for line in self._probes()]
        widths = [len(row) for row in self.rows]
        self.width = max(widths, key=widths.count)
        self.names = self._names(heading, comment)
        self.rows = [row for row in self.rows if len(row) == self.width]

    def _probes(self) -> list[str]:
        return self.lines[:: math.ceil(len(self.lines) / PROBES)] + self.lines[-1:]

    def _take_heading(self, header: bool | None) -> str:
        """Remove the titles and the header from the lines, and return the header."""
        first = 0
        above: list[tuple[int, int]] = []  # the index of a line, and how many of its fields are filled
        while header is not False and first < len(self.lines):
            fields = _split(self.lines[first], self.separator)
            if any(fields) or not above or above[-1][1] > 1:  # an empty row below a title is only a gap
                if self._is_data(fields) and not (header and not first):
                    break
                above.append((first, sum(map(bool, fields))))
            first += 1
        if first == len(self.lines):
            raise ValueError(f"it holds no rows of numbers. Line {self.numbers[-1]} is {self.lines[-1][:60]!r}")
        if not above:
            return ""
        if len(above) > 1 and above[-2][1] >= min(len(fields), 2):
            other, last = (self.numbers[index] for index, _ in above[-2:])
            if last == other + 1:
                raise ValueError(
                    f"neither line {other} nor line {last} holds numbers, and there can be one header: "
                    "put # before the other"
                )
        heading, self.lines, self.numbers = self.lines[above[-1][0]], self.lines[first:], self.numbers[first:]
        if heading in self.lines:  # files that were joined
            kept = [i for i, line in enumerate(self.lines) if line != heading or VALUE.fullmatch(line[:1])]
            self.lines, self.numbers = [self.lines[i] for i in kept], [self.numbers[i] for i in kept]
        return heading

    def _is_data(self, fields: list[str]) -> bool:
        """pandas names unnamed columns 0, 1, 2…, which are told from samples by being whole."""
        named = fields[1:] if len(fields) > 1 and not fields[0] else fields
        if named == [str(i) for i in range(len(named))] and fields == _split(self.lines[0], self.separator):
            marks = ".," if len(fields) == 1 else self.decimal
            return named is fields and not any(mark in line for line in self._probes() for mark in marks)
        return not any(fields) or any(VALUE.fullmatch(field) for field in fields)

    def _settle_commas(self, heading: str) -> None:
        """Is 12,345 one number or two?"""
        probes = self._probes()
        if self.decimal == "," or "," in heading or not all(DECIMAL_COMMA.fullmatch(line) for line in probes):
            return
        if heading and len(_split(heading, " ")) == 1:
            self.separator, self.decimal = " ", ","
        elif odd := [line for line in probes if re.search(r"^[-−]0,|,0\d|,\d{3}", line)]:
            raise ValueError(
                f"line {self.numbers[self.lines.index(odd[0])]}, {odd[0]!r}, may be one number or two: give "
                "decimal=',' for one, or decimal='.' for two"
            )

    def _names(self, heading: str, comment: str) -> list[str]:
        if not heading:  # NumPy writes its header as a comment
            options = [_split(comment, separator) for separator in (self.separator, ",", " ")]
            return next((names for names in options if len(names) == self.width and all(names)), [])
        names = _split(heading, self.separator)
        if len(names) == self.width - 1 and not any(row[-1] for row in self.rows):
            return [*names, ""]
        if len(names) == self.width - 1 and not any(re.fullmatch(r"\W*\d*[.,]\d\S*", row[0]) for row in self.rows):
            return ["", *names]  # R leaves the row names out of its header
        if len(names) < self.width or any(names[self.width :]):
            line = self.numbers[0]
            raise ValueError(
                f"the header {heading[:60]!r} has {len(names)} column(s), but the rows from line {line} on have "
                f"{self.width}: name each column, or put # before the header"
            )
        return names[: self.width]

    def is_whole(self, column: int) -> bool:
        return all(row[column].removesuffix(f"{self.decimal}0").isdigit() for row in self.rows)

    def is_label(self, column: int) -> bool:
        """Whether a column holds row names, words, or nothing at all."""
        fields, is_unnamed = [row[column] for row in self.rows], not (self.names and self.names[column])
        if self.width == 1:
            return False
        if self.names and is_unnamed and (not column or self.is_whole(column)):
            return True
        if not any(VALUE.fullmatch(field) or re.search(rf"\d[{self.decimal}]\d", field) for field in fields):
            return any(fields) or (is_unnamed and column == self.width - 1)
        if column or self.names or len(self.lines) < 3 or all(map(self.is_whole, range(self.width))):
            return False
        counts = [_split(line, self.separator)[0] for line in self.lines[:PROBES]]
        return any(counts == [str(origin + i) for i in range(len(counts))] for origin in (0, 1))

    def read(self, columns: Sequence[int]) -> Array:
        plain, picked = PLAIN[self.decimal], set(columns)
        layout = np.dtype([(str(i), float if i in picked else "U1") for i in range(self.width)])
        separator = None if self.separator == " " else self.separator.translate(plain)
        samples = np.full((len(self.lines), len(columns)), np.nan)
        for at in range(0, len(self.lines), CHUNK):
            lines, block = "\n".join(self.lines[at : at + CHUNK]).translate(plain).split("\n"), samples[at : at + CHUNK]
            try:
                rows = np.loadtxt(lines, layout, comments=None, delimiter=separator, quotechar='"', ndmin=1)
                block[:] = np.column_stack([rows[str(i)] for i in columns]).reshape(block.shape)
            except ValueError:
                block[:] = np.nan
            if not np.isfinite(block).all():
                block[:] = [self._row(at + i, columns) for i in range(len(lines))]
        return samples

    def _row(self, index: int, columns: Sequence[int]) -> list[float]:
        """One row, or the error that says what is wrong with it."""
        fields, where = _split(self.lines[index], self.separator), f"line {self.numbers[index]}"
        if len(fields) != self.width:
            raise ValueError(
                f"{where} has {len(fields)} column(s), but the other rows have {self.width}: complete or remove "
                f"{self.lines[index][:60]!r}"
            )
        values = [_number(fields[i], self.decimal) for i in columns]
        for i, value in zip(columns, values, strict=True):
            if value is None or not math.isfinite(value):
                name = f" ({self.names[i]!r})" if self.names and self.names[i] else ""
                found = f"holds {fields[i][:40]!r}" if fields[i] else "is empty"
                raise ValueError(
                    f"{where}, column {i + 1}{name} {found}, but a sample must be a finite number such as "
                    f"-1234{self.decimal}5, not NaN or text: correct or remove the line, or pick other columns"
                )
        return [value for value in values if value is not None]


def _content(text: str) -> tuple[list[str], list[int], str]:
    """The lines that are not blank or comments, their numbers, and the last comment above them."""
    lines: list[str] = []
    numbers: list[int] = []
    comment, header = "", 0
    for number, line in enumerate(text.split("\n"), 1):
        lead = line.lstrip()[:1]
        if lead not in "#%l`s":
            pass
        elif not lead or line.startswith(("sep=", "```")):
            continue
        elif line.startswith("lp__"):
            header = len(lines) + 1
        elif COMMENT.match(line.lstrip()):
            if header and line.startswith("# Adaptation terminated"):  # the draws since Stan's header were warm-up
                del lines[header:], numbers[header:]
            comment = comment if lines else line.lstrip("#% \t")
            continue
        lines.append(line)
        numbers.append(number)
    while lines and not lines[-1].strip(",; \t"):  # a spreadsheet's empty rows
        del lines[-1], numbers[-1]
    return lines, numbers, comment


def _split(line: str, separator: str) -> list[str]:
    if separator == " ":
        return [field.strip('"') for field in re.findall(r'"[^"]*"|[^ \t]+', line)]
    try:
        return [field.strip() for field in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]
    except csv.Error:  # a field of enormous length
        return [line]


def _number(field: str, decimal: str) -> float | None:
    try:
        return None if "_" in field else float(field.translate(PLAIN[decimal]))
    except ValueError:
        return None


def _share_of_numbers(lines: list[str], separator: str, decimal: str) -> float:
    rows = [[_number(field, decimal) is not None for field in _split(line, separator) if field] for line in lines]
    return sum(sum(row) / len(row) for row in rows if row)
