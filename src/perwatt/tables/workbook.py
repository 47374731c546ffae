"""A spreadsheet's one sheet, as the text that every other table is read from."""

import csv
import io
from typing import BinaryIO

from python_calamine import CalamineError, CalamineWorkbook

from perwatt.errors import InputError


def sheet_as_csv(file: BinaryIO, name: str) -> str:
    file.seek(0)
    try:
        book = CalamineWorkbook.from_filelike(file)
        sheets = [
            book.get_sheet_by_name(title, load_merged_cells=False) for title in book.sheet_names
        ]
    except CalamineError:
        raise InputError(f"{name} is a workbook that cannot be read. Save it as CSV.") from None
    filled = [sheet for sheet in sheets if sheet.height]
    if len(filled) != 1:
        raise InputError(f"{name} is a workbook with {len(filled)} filled sheets. Save one as CSV.")
    text = io.StringIO()
    csv.writer(text).writerows(
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
        for row in filled[0].to_python(skip_empty_area=False)
    )
    return text.getvalue()
