"""Reads one sheet of an .xlsx file. Only a suite that has such a file imports this."""

import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from pytest_agenteval.records import limits
from pytest_agenteval.records.source import Place
from pytest_agenteval.suite.cellformats import as_shown
from pytest_agenteval.suite.problems import SuiteError
from pytest_agenteval.suite.tables import Record, Unreadable
from pytest_agenteval.support.text import some, suggest


def read_sheet(path: Path, name: str | None) -> list[Record]:
    sheet = _choose(path, _open(path, results=False), name)
    # A file has each formula and its last result, and the library reads one or the other.
    has_formulas = any(cell.data_type == "f" for row in sheet.iter_rows() for cell in row)
    return list(_records(path, _open(path, results=True)[sheet.title] if has_formulas else sheet, sheet))


def _open(path: Path, *, results: bool) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist() if member.filename.endswith(".xml"))
        if size > limits.FILE_BYTES:
            raise ValueError(f"unpacked, it is larger than {limits.FILE_BYTES // limits.MEGABYTE} MB, the limit")
        with warnings.catch_warnings(action="ignore"):  # they are about styles and charts
            return openpyxl.load_workbook(path, data_only=results)
    except Exception as error:  # a damaged file can fail anywhere in the library
        fix = "Save it as an Excel workbook (.xlsx) with no password."
        raise SuiteError.at(Place(path, 1), f"cannot read the workbook: {error}. {fix}") from None


def _choose(path: Path, workbook: Any, name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in workbook.worksheets}
    if name is not None and name not in sheets:
        raise SuiteError.at(Place(path, 1), f"there is no sheet {name!r}. {suggest(name, sheets)}")
    in_use = [
        title
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible" and any(value is not None for row in sheet.values for value in row)
    ]
    if name is None and len(in_use) > 1:
        raise SuiteError.at(Place(path, 1), f"it has several sheets ({some(in_use)}). Name one with `sheet`.")
    return sheets[name or next(iter(in_use or sheets))]


def _records(path: Path, sheet: Any, formulas: Any) -> Iterator[Record]:
    # A cell that is merged down a column shows its value in each of those rows.
    tops = {
        (row, merged.min_col): merged.min_row
        for merged in sheet.merged_cells.ranges
        for row in range(merged.min_row, merged.max_row + 1)
    }
    for number, row in enumerate(sheet.iter_rows(), 1):
        places = [(tops.get((number, cell.column), number), cell.column) for cell in row]
        cells = [_text(sheet.cell(*place), formulas.cell(*place).data_type == "f") for place in places]
        if any(cell.strip() for cell in cells):
            yield cells, Place(path, number)


def _text(cell: Any, is_formula: bool) -> str:
    if cell.data_type == "e":
        return Unreadable(f"the cell {cell.coordinate} holds the error {cell.value}. Mend it.")
    if cell.value is None and is_formula and cell.data_type == "n":
        return Unreadable(
            f"the formula in {cell.coordinate} has no result. Open the file in a spreadsheet, and save it."
        )
    if cell.value is None or isinstance(cell.value, str):
        return str(unescape(cell.value or "")).replace("\r\n", "\n")
    if (text := as_shown(cell.value, cell.number_format)) is None:
        return Unreadable(
            f"the format of {cell.coordinate}, {cell.number_format!r}, cannot be read. Format it as text."
        )
    return text
