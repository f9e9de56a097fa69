"""Tables as other programs save them: extra header rows, transposed layouts and workbooks."""

import datetime
import io

import openpyxl
import pandas as pd
import pytest
import xlsxwriter

import mcdm_bc
from mcdm_bc.diagnostics import Option
from tests.assertions import assert_diagnostic, raises_diagnostic

HEADER = "id,age,bmi,relapse\n"
ROWS = "".join(f"P{n},{30 + n},{20 + n / 4},{'no' if n % 3 else 'yes'}\n" for n in range(30))


@pytest.mark.parametrize("delimiter", ",\t")
@pytest.mark.parametrize(
    "head",
    [
        "#Patient,Age,BMI,State\n#STRING,NUMBER,NUMBER,STRING\n#1,1,1,1\n" + HEADER,
        "#Patient,Age,Body-mass index,State\n" + HEADER,
        "# a; b; c; d; e; f\n" * 100 + HEADER,
        HEADER + "Patient code,Age in years,Body-mass index,Did it come back?\n",
        HEADER + "Code,Age,BMI,Relapse\n" + '"{""Id"":1}","{""Id"":2}","{""Id"":3}",{}\n',
        HEADER + "string,continuous,continuous,no yes\nmeta,,,class\n",
        HEADER + "s,c,c,d\n,,,class\n",
        HEADER + ",years,kg/m2,\nPatient code,Age at entry,Body-mass index,Did it come back?\n",
    ],
    ids=["portal", "one comment", "long comment", "labels", "survey", "orange", "short", "units"],
)  # fmt: skip
def test_comment_and_annotation_rows_are_skipped(read_content, head, delimiter):
    table = read_content((head + ROWS).replace(",", delimiter))
    assert table.frame.to_dict("list") == read_content(HEADER + ROWS).frame.to_dict("list")
    assert table.frame.index[0] == head.count("\n") + 1
    assert table.diagnostics


def test_sparse_units_row_is_skipped(read_content):
    frame = read_content("age,bmi,cost,relapse\n-,-,$,\n38,27.7,73,no\n40,21.5,95,yes\n").frame
    assert frame["cost"].tolist() == [73, 95]


@pytest.mark.parametrize("comments", ["", "# exported,by,the,ward\n"])
def test_header_may_start_with_number_sign(read_content, comments):
    frame = read_content(f"{comments}#{HEADER}{ROWS}").frame
    assert (list(frame), len(frame)) == (["#id", "age", "bmi", "relapse"], 30)


def test_identifiers_may_start_with_number_sign(read_content):
    assert len(read_content("#" + HEADER + ROWS.replace("P", "#", 5)).frame) == 30


@pytest.mark.parametrize(
    "row",
    [
        "P99,not done,refused,yes",
        "P99,4O,2l.5,unknown",
        "P99,41,not done,unknown",
        "P99,,,unknown",
        "P99,failed,failed,unknown",
        "Direction,min,max,max",
        "Weight,VH,M,L",
    ],
)
def test_first_row_of_data_or_criteria_settings_is_kept(read_content, row):
    assert len(read_content(f"{HEADER}{row}\n{ROWS}").frame) == 31


SAMPLES_IN_COLUMNS = pd.DataFrame(
    [["class", *["tumour", "normal"] * 6]]
    + [[f"G{gene}", *(f"{gene + sample % 5}.5" for sample in range(12))] for gene in range(9)],
    columns=["gene", *(f"S{sample}" for sample in range(12))],
)


@pytest.mark.parametrize(
    "serialize",
    [
        lambda frame: frame.to_csv(index=False),
        lambda frame: "# GEO series\n" + frame.to_csv(index=False, sep=";").replace(".", ","),
        lambda frame: frame.to_csv(index=False, sep="\t").removeprefix("gene\t"),
        lambda frame: frame.to_parquet(),
    ],
    ids=["csv", "comment and decimal commas", "no corner cell", "parquet"],
)
def test_transpose_reads_columns_as_rows(read_content, serialize):
    frame = read_content(serialize(SAMPLES_IN_COLUMNS), transpose=True).frame
    assert frame.shape == (12, 11)
    assert frame.iloc[1, :4].tolist() == ["S1", "normal", 1.5, 2.5]
    assert list(frame)[1:4] == ["class", "G0", "G1"]


def test_target_that_is_a_row_label_advises_transpose(tmp_path):
    path = tmp_path / "genes.csv"
    SAMPLES_IN_COLUMNS.to_csv(path, index=False)
    with raises_diagnostic("target-is-row", "row 2", Option("transpose", True)):
        mcdm_bc.inspect(path, target="class")
    dataset = mcdm_bc.inspect(path, target="class", transpose=True).profile.dataset
    assert [dataset.schema.classes[code] for code in dataset.y] == ["tumour", "normal"] * 6


def test_transpose_is_rejected_for_a_dataframe():
    frame = SAMPLES_IN_COLUMNS.set_index("gene")
    for function, keywords in (
        (mcdm_bc.inspect, {"target": "class"}),
        (mcdm_bc.score, {"y": "class"}),
        (mcdm_bc.rank, {}),
    ):
        with raises_diagnostic("invalid-argument", Option("transpose", False)):
            function(frame, transpose=True, **keywords)
    assert len(mcdm_bc.inspect(frame.T, target="class", transpose=False).profile.dataset.y) == 12


@pytest.mark.slow
def test_run_remembers_transpose_for_fit(tmp_path):
    path = tmp_path / "cases.csv"
    frame = pd.read_csv(io.StringIO(HEADER + ROWS)).assign(age=[n * 7 % 31 for n in range(30)])
    frame.T.to_csv(path, header=False)
    options = {"models": ["lr"], "resamplers": ["none"], "probes": False, "jobs": 1}
    mcdm_bc.evaluate(path, target="relapse", transpose=True, out=tmp_path / "run", **options)
    model = mcdm_bc.fit(tmp_path / "run", candidate="lr")
    pd.testing.assert_frame_equal(
        mcdm_bc.predict(model, path, transpose=True).reset_index(drop=True),
        mcdm_bc.predict(model, frame).reset_index(drop=True),
    )
    with raises_diagnostic("invalid-argument", Option("transpose", False)):
        mcdm_bc.predict(model, frame.T, transpose=True)


def write_xlsx(write_cells):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        workbook.add_worksheet("notes")
        sheet = workbook.add_worksheet("cases")
        for index, row in enumerate([["kg", "value"], [80], [70], [60]]):
            sheet.write_row(index, 0, row)
        write_cells(workbook, sheet)
    return file.getvalue()


def write_formulas(results):
    def write_cells(_workbook, sheet):
        for row, result in enumerate(results, 2):
            sheet.write_formula(f"B{row}", f"=A{row}-70", None, result)

    return write_xlsx(write_cells)


def write_with_openpyxl(*rows):
    workbook, file = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        workbook.active.append(row)
    workbook.save(file)
    return file.getvalue()


def test_uncalculated_formula_is_rejected_until_it_has_a_result(read_content):
    without_result = write_with_openpyxl(["kg", "value"], [80, "=A2-70"], [70, "=A3-70"])
    for content in write_formulas([0, 0, 0]), without_result:
        with raises_diagnostic("uncalculated-formula", "cell B2"):
            read_content(content)
    assert read_content(write_formulas([10, 0, -10])).frame["value"].tolist() == [10, 0, -10]


def test_uncalculated_total_is_skipped(read_content):
    content = write_with_openpyxl(["id", "kg"], ["a", 80], ["b", 70], ["Total", "=B2+B3"])
    assert read_content(content).frame["kg"].tolist() == [80, 70]


def test_durations_are_hours_and_filtered_rows_are_reported(read_content):
    def write_cells(workbook, sheet):
        duration_format = workbook.add_format({"num_format": "[h]:mm"})
        for row, hours in enumerate([78, 3.5, 0.25], 1):
            sheet.write_datetime(row, 1, datetime.timedelta(hours=hours), duration_format)
        sheet.autofilter("A1:B4")
        sheet.filter_column("A", "x > 60")
        sheet.set_row(3, options={"hidden": True})

    table = read_content(write_xlsx(write_cells))
    assert table.frame["value"].tolist() == [78, 3.5, 0.25]
    assert_diagnostic(table.diagnostics, "hidden-rows", "1 hidden")
    assert_diagnostic(table.diagnostics, "durations-as-hours")


def write_ods(*rows):
    from odf import opendocument, table, text

    document, sheet, file = (
        opendocument.OpenDocumentSpreadsheet(),
        table.Table(name="a"),
        io.BytesIO(),
    )
    for row_attributes, *cells in rows:
        sheet.addElement(row := table.TableRow(**row_attributes))
        for cell in cells:
            if isinstance(cell, str):
                row.addElement(element := table.TableCell(valuetype="string"))
                element.addElement(text.P(text=cell))
            else:
                row.addElement(table.TableCell(**cell) if cell else table.CoveredTableCell())
    document.spreadsheet.addElement(sheet)
    document.write(file)
    return file.getvalue()


def test_merged_ods_cell_is_repeated_in_each_row(read_content):
    margin = {"numbercolumnsrepeated": 2}
    merged_cell = {"valuetype": "float", "value": 7, "numberrowsspanned": 2}
    content = write_ods(
        [{"numberrowsrepeated": 3}, margin],
        [{}, margin, "patient", "x"],
        [{}, margin, merged_cell, "1"],
        [{"visibility": "filter"}, margin, None, "2"],
        [{}, margin, "8", "3"],
    )
    table = read_content(content)
    assert table.frame["patient"].tolist() == [7, 7, 8]
    assert_diagnostic(table.diagnostics, "hidden-rows", "1 hidden")


def test_ods_durations_are_hours(read_content):
    durations = "PT78H00M00S", "PT03H30M00S", "PT124H15M00S"
    rows = ([{}, "1", {"valuetype": "time", "timevalue": duration}] for duration in durations)
    table = read_content(write_ods([{}, "age", "wait"], *rows))
    assert table.frame["wait"].tolist() == [78, 3.5, 124.25]


def test_arff_braces_and_comments_are_parsed_as_in_weka(read_content):
    head = "@relation r\n@attribute g {'a}b',c}\n@attribute x numeric\n@attribute y {0,1}\n@data\n"
    frame = read_content(head + "{1 2,2 1}\nc,3,0% first\nc,4,1%it's third\n").frame
    assert frame.to_dict("list") == {"g": ["a}b", "c", "c"], "x": [2, 3, 4], "y": ["1", "0", "1"]}


LABELS = "Größe,ort,outcome\n" + "1,Köln,décédé\n2,Köln,vivant\n" * 20


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_common_encodings_give_the_same_labels(read_content, encoding):
    assert read_content(LABELS.encode(encoding)).frame.to_csv(index=False) == LABELS


@pytest.mark.parametrize("byte", [b"\xf6", b"\x81"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_invalid_byte_in_utf8_is_located(read_content, encoding, byte):
    with raises_diagnostic("unknown-encoding", "line 42", f"0x{byte.hex()}", Option("encoding")):
        read_content(LABELS.encode(encoding) + b"3,K" + byte + b"ln,vivant\n")


def test_encoding_option_reads_text_that_resembles_utf8(read_content):
    content = (LABELS + "3,„Fuß“,vivant\n").encode("cp1252")
    with raises_diagnostic("unknown-encoding", Option("encoding")):
        read_content(content)
    assert read_content(content, encoding="cp1252").frame["ort"].iloc[-1] == "„Fuß“"
