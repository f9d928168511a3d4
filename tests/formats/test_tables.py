import csv
import datetime
import gzip
import io
import sys

import numpy as np
import openpyxl
import pandas as pd
import pytest

import latentia
from latentia.errors import InputError
from latentia.formats.tables import TableOptions, delimited, read_table, write_table
from latentia.formats.tables.arrow import wrap_numpy

CLEAN = "size,mass,kind\n1.5,1200,a\n-2.25,,b\n3,40,a\n"


def list_symbols(table, name):
    values, codes = table.parse_symbols(name)
    return [values[code] for code in codes]


@pytest.fixture
def read(tmp_path):
    def reader(content, **options):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, TableOptions(**options))

    return reader


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        gzip.compress(CLEAN.encode()),
        "Field notes, spring, north\n" + CLEAN,
        '"Field notes,\nspring"\n' + CLEAN,
        CLEAN + "\nSource: field notes\n",
        "# licence\n" * 300 + CLEAN,
        'size, mass, kind\n1.5, "1,200", a\n-2.25, , "b"\n3, 40, a\n',
        "| size | mass | kind |\n|---|:-:|---|\n| 1.5 | 1200 | a |\n| -2.25 | | b |\n| 3 | 40 | a |\n",
        "Größen\n".encode("cp1252") + CLEAN.encode(),
        "size;mass;kind\n1,5;1.200;a\n−2,25;n/a;b\n3;40;a\n",
        "sep=;\nsize;mass;kind\n1.5;1200;a\n-2.25;;b\n3;40;a",
        "Field notes, spring\n\n" + CLEAN + "\n\n,,\n",
        "Field notes,,\n,,\n" + CLEAN,
        CLEAN.replace("kind\n", "kind\n-,-,-\n"),
        CLEAN.replace("kind\n", "kind\n(mm),(g),\n"),
        "# exported, today\n" + CLEAN,
        'size,mass,kind\n"1.5","1,200",a\n-2.25,NA,b\n3,40,a\n',
        'size,mass,kind\n"1,5",1200,a\n"-2,25",,b\n3,40,a\n',
        " Size , MASS , kind\n1.5 , 1200 , a\n-2.25 , , b \n3 , 40 , a\n",
        "size   mass kind\n 1.5   1200 a\n-2.25  NA   b\n 3     40   a\n",
        ",size,mass,kind\n0,1.5,1200,a\n1,-2.25,,b\n2,3,40,a\n",
        '"size" "mass" "kind"\n"1" 1.5 1200 "a"\n"2" -2.25 NA "b"\n"3" 3 40 "a"\n',
        "size,mass,kind,\n1.5,1200,a,\n-2.25,,b\nsize,mass,kind,\n3,40,a,\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(read, content):
    table = read(content).drop_empty_rows()
    assert len(table.columns) - len(table.index_columns) == 3
    np.testing.assert_array_equal(table.parse_numbers("size"), [1.5, -2.25, 3])
    np.testing.assert_array_equal(table.parse_numbers("mass"), [1200, np.nan, 40])
    assert list_symbols(table, "kind") == ["a", "b", "a"]


@pytest.mark.parametrize(
    "content",
    [
        "x\n1.5\n2\n3.25\n",
        "x\n1,5\n2\n3,25\n",
        "x\n1,5\n2,0\n3,25\n",
        "1.5\n2\n3.25",
        "My notes\nbody mass\n1,5\n2,0\n3,25\n",
        "My notes, so far\n\nx\n1.5\n2\n3.25\n",
    ],
)
def test_one_column(read, content):
    table = read(content)
    (name,) = table.columns
    assert table.parse_numbers(name).tolist() == [1.5, 2, 3.25]


def test_a_header_of_numbers_is_not_data(read):
    rows = "".join(f"{n}.5,{n}.25\n" for n in range(9))
    assert list(read("0,1\n" + rows).columns) == ["0", "1"]
    assert len(read(rows).lines) == 9


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("x;y\n1.234;1\n2.500;2\n", r"row 2, column 'x': '1.234' may be 1.234 or 1234"),
        ("x\n9,172\n9,350\n", r"row 2, column 'x'.*--decimal"),
        ("x;y\n1,5;1\n2,5;1\n3.5;2\n", r"row 4, column 'x'.*decimal mark"),
        ("x,y\n1,2\n3,4\n\nabout 5,6\n", r"row 5, column 'x': 'about 5'"),
        ("x\n#DIV/0!\n1\n2\n3\n", r"row 2, column 'x'"),
        ("x,y\n1,2\n1e999,4\n", r"row 3, column 'x'"),
        ("x,y\n1,2\n3,4,5\n6,7\n", r"row 3: 3 cells"),
        ("x,y\n1,5,2,5\n3,5,4,5\n", r"row 2: 4 cells"),
        ("name,x\na,1\nb,2\nTotal,3\n", r"row 4.*totals"),
        ('x,y\n1,a\n2,"b\n3,c\n4,d\n', r"row 3: a quotation mark.*--no-quoting"),
        ('x\ty\n1\t"\n2\tb\n3\t"\n4\td\n', r"row 2: a quotation mark.*down to 4"),
        ('x,y\n1,"two\nlines"\nbad,c\n3,d\n', r"row 4, column 'x'"),
        ("x,y\n<0.1,1\n<0.1,2\n<0.1,3\n2.5,4\n", r"row 2, column 'x': '<0.1'"),
        ("x\ty\n2.450\t1\n870\t2\n", r"row 2, column 'x': '2.450' may be"),
        ("x\n2.450\n870\n", r"row 2, column 'x': '2.450' may be"),
        ("0,1,2\n5,3,8\n4,4,9\n", r"row 1.*--header 1.*--no-header"),
        ("town,1990,2000\nA,5,3\nB,4,4\n", r"row 1.*--header 1.*--no-header"),
        ("ann,tea\nbob,tea\ncy,milk\n", r"row 1.*--header 1.*--no-header"),
        ("x,y\n1.5,2\n2.5,3\n3.5", r"row 4: 1 cells"),
        ("body x\nabout 5\n1.5\n2.5\n3.5\n4.5\n", "no column 'x'. Its columns are: body x"),
        ('"x,y\n1,2\n3,4\n', "row 1: a quotation mark"),
        ('x,"y\n1,2\n3,4"\n5,6\n7,8\n', "row 1: a quotation mark"),
        ("x,x\n1,2\n", "two columns"),
        ("a,b\n1,2\n", "no column 'x'. Its columns are: a, b"),
        ("x,y\n", "no rows"),
        ("", "empty"),
        (b"PK\x03\x04\x00\x00\x08\x00", "not text"),
    ],
)
def test_what_is_ambiguous_or_broken_is_named(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content).parse_numbers("x")


def test_the_decimal_mark_can_be_stated(read):
    assert read("x;y\n1.234;1\n", decimal=",").parse_numbers("x").tolist() == [1234]
    assert read("x;y\n1.234;1\n", decimal=".").parse_numbers("x").tolist() == [1.234]


@pytest.mark.parametrize(
    ("content", "options", "columns", "lines"),
    [
        ("0,1\n5,3\n0,1\n", {"header": 1}, ["0", "1"], [2, 3]),
        ("0,1\n5,3\n0,1\n", {"header": 0}, ["column 1", "column 2"], [1, 2, 3]),
        ("a,b\nc,d\ne,f\n", {"header": 2}, ["c", "d"], [3]),
        ("w\nthe\nw\n", {"header": 1}, ["w"], [2, 3]),
        ("up,on\ndown,off\nup,on\nup,off\n", {}, ["column 1", "column 2"], [1, 2, 3, 4]),
        ("sun\nrain\nsun\n", {}, ["column 1"], [1, 2, 3]),
        ("Survey, May\n\nq,r\ny,n\nn,n\ny,y\n", {}, ["q", "r"], [4, 5, 6]),
        ("tube,x\n# 1,2.5\nB,3.5\n#3,4.5\n", {}, ["tube", "x"], [2, 3, 4]),
        ('x\ty\n1\t"\n2\tb\n3\t"\n', {"quoting": False}, ["x", "y"], [2, 3, 4]),
        ('x,y\n1,"first, and\nsecond, line"\n2,b\n', {}, ["x", "y"], [2, 4]),
        ("x,tags\n1.5,a|b|c\n2.5,a|c|d\n", {}, ["x", "tags"], [2, 3]),
        ("name;x\na, b;1\nc, d;2\n", {}, ["name", "x"], [2, 3]),
        ("x:y\n1:2\n", {"delimiter": ":"}, ["x", "y"], [2]),
        ("x,y\n1,2\n,\n\n3,4\n,\n", {}, ["x", "y"], [2, 3, 5, 6]),
        ("x\n1\n\n3\n\n", {}, ["x"], [2, 3, 4]),
        ("\x1b[2Jx,y\n1,2\n", {}, ["\\x1b[2Jx", "y"], [2]),
    ],
)
def test_columns_and_rows(read, content, options, columns, lines):
    table = read(content, **options)
    assert (list(table.columns), table.lines.tolist()) == (columns, lines)


def test_every_line_of_a_large_file_is_a_row_or_is_reported(read):
    rng = np.random.default_rng(0)
    values = rng.normal(size=100_000) * 10.0 ** rng.integers(-20, 20, 100_000)
    lines = ["A title", "x,kind", *(f'{value!r},"a, b"' for value in values.tolist())]
    assert read("\n".join(lines)).parse_numbers("x").tolist() == values.tolist()
    lines[50_000:50_000] = ["x,kind", "", "# a comment", "NA,b"]
    table = read("\n".join(lines))
    assert table.skipped_rows == [(1, "title"), (50_001, "repeated header"), (50_003, "comment")]
    np.testing.assert_array_equal(table.parse_numbers("x"), np.insert(values, 49_998, np.nan))
    assert table.lines[[49_998, -1]].tolist() == [50_004, len(lines)]


@pytest.mark.parametrize(("heading", "encoding"), [("длина", "cp1251"), ("体重", "shift_jis"), ("长度", "gbk")])
def test_other_encodings_are_rejected_until_stated(read, heading, encoding):
    content = f"{heading},{heading}2\n1,2\n3,4\n".encode(encoding)
    with pytest.raises(InputError, match=r"line 1.*--encoding"):
        read(content)
    assert next(iter(read(content, encoding=encoding).columns)) == heading


def test_an_invalid_byte_in_utf8_is_located(read):
    with pytest.raises(InputError, match="line 3: byte 0xe9"):
        read("Größe,Maß\n1,2\n".encode() + b"3,4\xe9\n")


@pytest.mark.parametrize("content", ["°C;x;°F\n4.5;0;1\n", "≤\tx\tσ²\n2.5\t0\t1\n"])
def test_valid_utf8_is_never_taken_for_a_code_page(read, content):
    assert next(iter(read(content).columns)) == content[: content.index("x") - 1]


def test_windows_1252_is_read_and_reported(read):
    table = read("año,µg\n1,2\n".encode("cp1252"))
    assert list(table.columns) == ["año", "µg"] and "cp1252" in table.notes[0]


@pytest.mark.parametrize(
    "header",
    ["вес".encode("cp1251"), "重量".encode("gbk"), "重さ".encode("shift_jis"), "durée,ann".encode() + b"\xe9e"],
)
def test_other_encodings_are_refused_with_line(read, header):
    with pytest.raises(InputError, match=r"line 1: .*--encoding"):
        read(header + b",x\n1,2\n3,4\n")


def test_gzip_on_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    assert read_table("-").parse_numbers("size").tolist() == [1.5, -2.25, 3]


BODY = [f'{n},{n / 7},{"NA" if n % 9 == 3 else -n},"a, {n % 3}"' for n in range(300)]


@pytest.mark.parametrize(
    ("last_lines", "is_regular"),
    [
        ([], True),
        (["007,0.000000000000000012345678,1e3,b"], True),
        (["1,NaN,-,NULL", "1,.,#N/A,b", "1, 2.50 ,+3,b"], True),
        (["1,2,3,Total"], True),
        (['1,"1,234.5",n/a,b'], False),
        (["1,inf,3,b"], False),
        (["1,2,#REF!,b"], False),
        (["1,Nan, nan ,b", "1,-nan,+,b"], False),
        (["", "1,2,3,b"], False),
        ([",,,", "1,2,3,b"], False),
        ([" , , , ", "1,2,3,b"], False),
        (["n,x,y,kind", "1,2,3,b"], False),
        (["# 1,2,3,b"], False),
        (['1,2,3,"two', 'lines"'], False),
        (['1,2,3,"b', "1,2,3,b"], False),
        (["1,2,3", "1,2,3,b,c"], False),
    ],
)
def test_conversion_while_parsing_changes_no_result(read, monkeypatch, last_lines, is_regular):
    def get_error_message(function, *args):
        try:
            return function(*args)
        except InputError as error:
            return str(error)

    def read_contents():
        table = read("\n".join(["A title", "n,x,y,kind", *BODY, *last_lines]))
        assert (table.columns["x"].type == "double") == (is_regular and not delimited._MIN_TYPED_SIZE)
        columns = [(list_symbols(table, name), get_error_message(table.parse_numbers, name)) for name in table.columns]
        return [table.lines, table.skipped_rows, table.empty_rows, table.decimal, columns]

    expected = get_error_message(read_contents)
    monkeypatch.setattr(delimited, "_MIN_TYPED_SIZE", 0)
    np.testing.assert_equal(get_error_message(read_contents), expected)


def test_stated_missing_markers(read):
    table = read("x\n-999\n1.5\n-999.0\nND\nNA\n", missing=["-999", "ND"], header=1)
    np.testing.assert_array_equal(table.parse_numbers("x"), [np.nan, 1.5, np.nan, np.nan, np.nan])


def test_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Cover"])
    sheet = workbook.create_sheet("data")
    for row in [
        ["A title"],
        [],
        [None, "day", "x", "y", "note"],
        [None, datetime.date(2020, 1, 2), 1.164, 1, 'a,"b"\nc'],
    ]:
        sheet.append(row)
    sheet.append([None, datetime.date(2020, 1, 3), 926, "#DIV/0!", None])
    workbook.save(path := tmp_path / "book.xlsx")
    table = read_table(path)
    assert list(table.columns) == ["day", "x", "y", "note"] and "--sheet" in table.notes[0]
    assert table.parse_numbers("x").tolist() == [1.164, 926]
    assert list_symbols(table, "day") == ["2020-01-02", "2020-01-03"]
    with pytest.raises(InputError, match="row 5, column 'y': '#DIV/0!'"):
        table.parse_numbers("y")
    with pytest.raises(InputError, match="Its sheets are: Sheet, data"):
        read_table(path, TableOptions(sheet="other"))


@pytest.mark.parametrize("index", [pd.Index(list("pqrs"), name="key"), pd.RangeIndex(5, 9, name="key")])
def test_parquet_index_and_partition_keys_are_columns(tmp_path, index):
    frame = pd.DataFrame({"site": [10, 10, 2, 2], "x": [0.5, 1.5, 2.5, 3.5]}, index)
    frame.to_parquet(tmp_path / "file.parquet", row_group_size=3)
    assert list_symbols(read_table(tmp_path / "file.parquet"), "key") == list(map(str, index))
    frame.to_parquet(tmp_path / "dataset", partition_cols=["site"], index=False)
    table = read_table(tmp_path / "dataset")
    assert list_symbols(table, "site") == ["2", "2", "10", "10"]
    assert table.parse_numbers("x").tolist() == [2.5, 3.5, 0.5, 1.5]


@pytest.mark.parametrize("first", [{"x": [1.0], "y": [None]}, {"x": [1.0]}])
def test_a_parquet_column_may_first_have_values_in_a_later_file(tmp_path, first):
    pd.DataFrame(first).to_parquet(tmp_path / "0.parquet")
    pd.DataFrame({"x": [2.0], "y": [3.0]}).to_parquet(tmp_path / "1.parquet")
    assert latentia.Shards.parquet(tmp_path).columns == ("x", "y")
    np.testing.assert_array_equal(read_table(tmp_path).parse_numbers("y"), [np.nan, 3])


def test_written_text_is_never_a_formula(read):
    table = read("=a,b\n=1+1,1\n-2.5,2\n@x,3\n-,4\n-cmd,5\n", header=1)
    cells = [row[0] for row in csv.reader(io.StringIO(write_table(table, {})))]
    assert cells == ["'=a", "'=1+1", "-2.5", "'@x", "-", "'-cmd"]


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize("cell", ["plain", "", "007", "a,b;c\td", 'a "b"', "two\nlines"])
def test_written_cells_round_trip(read, cell, delimiter):
    source = io.StringIO()
    csv.writer(source, delimiter=delimiter).writerows([["n", "a"], [1, "x"], [2, cell]])
    text = write_table(read(source.getvalue()), {"p": wrap_numpy(np.array([1 / 3, 1e-300]))})
    rows = list(csv.reader(io.StringIO(text), delimiter=delimiter))
    assert rows == [["n", "a", "p"], ["1", "x", repr(1 / 3)], ["2", cell, "1e-300"]]
