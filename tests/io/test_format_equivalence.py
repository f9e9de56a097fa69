"""A dataset, a decision matrix and a criteria table parse identically in every file format."""

import csv
import gzip
import io
import re
import unicodedata
import zipfile

import numpy as np
import pandas as pd
import pytest
import xlwt

from mcdm_bc.io import convert_frame_to_table

FRAMES = {
    "cases": pd.DataFrame(
        {
            "id": [11, 12, 13, 14, 15, 16],
            "age": [61, 45, 38, 70, 52, 49],
            "size [mm]": [12.5, np.nan, 1234.25, -0.75, 8.0, 3.125],
            "site": ["Genève", "None", "Genève", "Saint Gall, east", np.nan, "None"],
            "diagnosis": ["M", "B", "B", "M", "B", "M"],
        }
    ),
    "matrix": pd.DataFrame(
        {
            "model": ["SVM", "k-NN", "naïve Bayes"],
            "accuracy": [0.975, 0.95, 0.93],
            "impact": [-0.02, 0.1, 0.0],
            "clarity": ["L", "(0.25, 0.5, 0.75)", "VH"],
        }
    ),
    "criteria": pd.DataFrame(
        {
            "criterion": ["recall", "accuracy", "cost"],
            "weight": ["VH", "3", "H"],
            "direction": [np.nan, np.nan, "min"],
            "s": [0.02, np.nan, 100.5],
        }
    ),
}


def to_csv(frame, **options):
    return frame.to_csv(index=False, lineterminator="\n", **options)


def to_bytes(frame, method="to_excel", **options):
    file = io.BytesIO()
    getattr(frame, method)(file, index=False, **options)
    return file.getvalue()


def to_xls(frame):
    workbook, file = xlwt.Workbook(), io.BytesIO()
    sheet = workbook.add_sheet("results")
    for row, cells in enumerate([list(frame), *frame.to_numpy().tolist()]):
        for column, cell in enumerate(cells):
            if not pd.isna(cell):
                sheet.write(row, column, cell)
    workbook.save(file)
    return file.getvalue()


def make_zip(content):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("README.txt", "About this")
        archive.writestr("__MACOSX/data/._table.csv", "\0")
        archive.writestr("data/table.csv", content)
    return file.getvalue()


def transform_lines(frame, transform, **options):
    rows = to_csv(frame, **options).splitlines()
    return "\n".join(transform(number, row) for number, row in enumerate(rows))


def insert_after_header(frame, row):
    return to_csv(frame).replace("\n", f"\n{row}\n", 1)


def to_space_delimited(frame, separator):
    cells = frame.astype(object).fillna("?").map(str).to_numpy().tolist()
    quoted_rows = [
        [f'"{cell}"' if " " in cell else cell for cell in row] for row in [list(frame), *cells]
    ]
    return "\n".join(f" {separator.join(row)} " for row in quoted_rows)


SERIALIZERS = {
    "csv": to_csv,
    "semicolons": lambda frame: to_csv(frame, sep=";"),
    "tabs": lambda frame: to_csv(frame, sep="\t"),
    "spaces": lambda frame: to_space_delimited(frame, " "),
    "runs of spaces": lambda frame: to_space_delimited(frame, "    "),
    "space-aligned": lambda frame: frame.to_string(index=False, col_space=20),
    "markdown": lambda frame: transform_lines(
        frame, lambda index, row: f"|{row}|" + "\n|---|:-:|" * (index == 0), sep="|"
    ),
    "decimal commas": lambda frame: to_csv(frame, sep=";", decimal=","),
    "decimal commas and tabs": lambda frame: to_csv(frame, sep="\t", decimal=","),
    "quoted decimal commas": lambda frame: to_csv(frame, decimal=","),
    "byte-order mark": lambda frame: to_csv(frame).encode("utf-8-sig"),
    "utf-16": lambda frame: to_csv(frame, sep="\t").encode("utf-16"),
    "utf-16 big-endian": lambda frame: ("\ufeff" + to_csv(frame)).encode("utf-16-be"),
    "windows": lambda frame: to_csv(frame).replace("\n", "\r\n").encode("cp1252"),
    "old mac": lambda frame: to_csv(frame).replace("\n", "\r"),
    "decomposed accents": lambda frame: unicodedata.normalize("NFD", to_csv(frame)),
    "title": lambda frame: "Results, 2024\n\n" + to_csv(frame),
    "title in cells": lambda frame: "Results, 2024;;;\n" + to_csv(frame, sep=";"),
    "export details": lambda frame: "Exported,2024-01-02\nBy,ward 3\n\n" + to_csv(frame),
    "sep line": lambda frame: "sep=;\n" + to_csv(frame, sep=";"),
    "code fence": lambda frame: f"```csv\n{to_csv(frame)}```\n",
    "empty rows": lambda frame: "\n" + insert_after_header(frame, ",,,\n   ") + "\n,,,\n",
    "empty columns": lambda frame: transform_lines(frame, lambda index, row: f",,{row},,"),
    "comma after the header": lambda frame: transform_lines(
        frame, lambda index, row: row + "," * (index == 0)
    ),
    "comma after the rows": lambda frame: transform_lines(
        frame, lambda index, row: row + "," * (index > 0)
    ),
    "repeated header": lambda frame: to_csv(frame[:2]) + to_csv(frame[2:]),
    "total and note": lambda frame: to_csv(frame) + "Total,1,2,3\n\nSource: registry\n",
    "all quoted": lambda frame: to_csv(frame, quoting=csv.QUOTE_ALL),
    "padded cells": lambda frame: to_csv(frame, sep=";").replace(";", " ;\xa0"),
    "spaces before quotes": lambda frame: to_csv(frame, quoting=csv.QUOTE_ALL).replace(
        '","', '", "'
    ),
    "unquoted fuzzy numbers": lambda frame: re.sub(r'"(\(.*\))"', r"\1", to_csv(frame)),
    "question marks": lambda frame: to_csv(frame, na_rep="?"),
    "n/a": lambda frame: to_csv(frame, na_rep="n/a"),
    "unicode minus": lambda frame: to_csv(frame).replace(",-", ",−"),
    "gzip": lambda frame: gzip.compress(to_csv(frame).encode()),
    "zip": lambda frame: make_zip(to_csv(frame)),
    "xlsx": lambda frame: to_bytes(frame, engine="openpyxl"),
    "xlsx with offset": lambda frame: to_bytes(frame, engine="openpyxl", startrow=3, startcol=2),
    "zipped xlsx": lambda frame: make_zip(to_bytes(frame, engine="openpyxl")),
    "ods": lambda frame: to_bytes(frame, engine="odf"),
    "xls": to_xls,
    "parquet": lambda frame: to_bytes(frame, "to_parquet"),
}


@pytest.mark.parametrize("format_name", SERIALIZERS)
@pytest.mark.parametrize("frame_name", FRAMES)
def test_every_format_gives_the_same_table(read_content, frame_name, format_name):
    table = read_content(SERIALIZERS[format_name](FRAMES[frame_name]))
    pd.testing.assert_frame_equal(table.frame.reset_index(drop=True), FRAMES[frame_name])
    assert table.has_header


@pytest.mark.parametrize("options", [{}, {"sep": ";", "decimal": ","}, {"sep": "\t"}])
@pytest.mark.parametrize("frame_name", ["cases", "matrix"])
def test_columns_are_numbered_without_header(read_content, frame_name, options):
    expected = FRAMES[frame_name]
    table = read_content(to_csv(expected, header=False, **options))
    numbered_frame = expected.set_axis([str(n + 1) for n in range(expected.shape[1])], axis=1)
    pd.testing.assert_frame_equal(table.frame.reset_index(drop=True), numbered_frame)
    assert not table.has_header


@pytest.mark.parametrize("frame_name", FRAMES)
def test_frame_of_padded_text_is_cleaned_like_a_file(frame_name):
    padded_frame = FRAMES[frame_name].astype(object).fillna("NA").map(lambda cell: f" {cell} ")
    table = convert_frame_to_table(padded_frame.rename(columns=lambda name: name + " "), "X")
    pd.testing.assert_frame_equal(table.frame.reset_index(drop=True), FRAMES[frame_name])
