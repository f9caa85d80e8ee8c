import contextlib
import csv
import datetime
import decimal
import gzip
import io
import json
import os
import random
import threading
import warnings
import zipfile
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from iclab.core.errors import InputError
from iclab.llm import Example, read_examples
from iclab.llm.tables import read_rows
from iclab.llm.tables.base import MAX_FILE_BYTES

# A file reads without a warning, unless its test expects one.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FILES = Path(__file__).with_name("files")
KIND, COLD = Example("kind staff", "pos"), Example("cold soup", "neg")
HEADER = ["input", "output"]
PAIRS = [["a, b", "none"], ["two\nlines", "007"], ["水 {x}", "1.50"]]
EXPECTED = [Example(*pair) for pair in PAIRS]
RECORDS = [dict(zip(HEADER, pair, strict=True)) for pair in PAIRS]
CLEAN = 'input,output\n"a, b",none\n"two\nlines",007\n水 {x},1.50\n'


@pytest.fixture
def read(tmp_path):
    def read(content, name="examples", **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_examples(path, **options)

    return read


def read_from_a_pipe(content):
    reading, writing = os.pipe()

    def write():
        with contextlib.suppress(BrokenPipeError), os.fdopen(writing, "wb") as pipe:
            pipe.write(content)

    writer = threading.Thread(target=write)
    writer.start()
    try:
        return read_examples(f"/dev/fd/{reading}")
    finally:
        os.close(reading)
        writer.join()


def workbook(number_format=None, **sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        if number_format:
            sheet["B2"].number_format = number_format
    book.save(file := io.BytesIO())
    return file.getvalue()


def edited(book, old, new):
    """A workbook with its sheet's XML changed, to what Excel writes and openpyxl doesn't."""
    file = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(book)) as source,
        zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as target,
    ):
        for name in source.namelist():
            part = source.read(name)
            if name.endswith("sheet1.xml"):
                part = part.replace(b" />", b"/>").replace(b"<v></v>", b"<v/>")
                assert old in part
                part = part.replace(old, new)
            target.writestr(name, part)
    return file.getvalue()


def parquet(columns, **options):
    table = pa.Table.from_pylist(columns) if isinstance(columns, list) else pa.table(columns)
    pq.write_table(table, file := io.BytesIO(), **options)
    return file.getvalue()


def chat(*turns):
    return {"messages": [{"role": role, "content": content} for role, content in turns]}


def json_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records)


CHATS = [chat(("user", question), ("assistant", answer)) for question, answer in PAIRS]
FORMATS = {
    "csv": CLEAN.encode(),
    "tsv": 'id\toutput\tinput\n1\tnone\ta, b\n2\t007\t"two\nlines"\n3\t1.50\t水 {x}\n'.encode(),
    "json": json.dumps(RECORDS, indent=2).encode(),
    "jsonl": json_lines(RECORDS).encode(),
    "chat": json_lines(CHATS).encode(),
    "xlsx": workbook(Notes=[["About"]], Data=[["A title"], [], HEADER, *PAIRS]),
    "parquet": parquet(RECORDS, row_group_size=2),
    "parquet-chat": parquet(CHATS, row_group_size=2),
}


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_format_reads_alike_from_a_file_and_from_a_pipe(read, name, pack):
    content = pack(FORMATS[name])
    assert read(content, "misnamed.csv") == read_from_a_pipe(content) == EXPECTED


@pytest.mark.parametrize(
    "content",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "My examples, March\n\n" + CLEAN.replace("none\n", "none\n,\n\n") + ",\n",
        '"An open quote in the title\n' + CLEAN,
        "[draft] examples\n" + CLEAN,
        CLEAN.replace("input,output", " Input , OUTPUT,,"),
        CLEAN.replace("007\n", '007\n\ufeff"Input","Output"\n'),
        'input,output,note\n"a, b",none,x,\n"two\nlines",007,,\n水 {x},1.50,y,\n',
        'sep=;\ninput;output\na, b;none\n"two\nlines";007\n水 {x};1.50',
        '{"input": "a, b", "output": "none"}\n\n{"Output": "007", "Input": "two\\nlines"}\n'
        '\ufeff{"input": "水 {x}", "output": 1.50, "tags": []}\n',
        f"// An export\n```json\n{json_lines(RECORDS)}```\n",
        "".join(json.dumps(record, indent=2) for record in RECORDS),
        json.dumps({"version": 1, "data": RECORDS}),
    ],
)
def test_files_as_people_save_them_read_alike(read, content):
    assert read(content) == EXPECTED


@pytest.mark.parametrize(
    ("name", "expected", "warning"),
    [
        ("array.json", [KIND, COLD], None),
        ("brace-in-header.csv", [KIND], None),
        ("chat.jsonl", [KIND], None),
        ("one-unlabelled.csv", [KIND, COLD], "'output' is empty on line 3"),
        ("quoted-title.csv", [KIND], None),
        ("quoted-word.tsv", [Example('"Crispy" is an understatement', "pos"), COLD], None),
        ("second-header-swapped.csv", [KIND, COLD], "another header, on line 3"),
        ("table.md", [KIND, COLD], None),
        ("two-files-joined.csv", [KIND, COLD], None),
        (
            "windows-1252.csv",
            [Example("café crème was supérieur", "pos"), COLD],
            "read as cp1252, which gives 'café crème.*--encoding",
        ),
    ],
)
def test_awkward_files_give_their_examples(name, expected, warning):
    with pytest.warns(UserWarning, match=warning) if warning else contextlib.nullcontext():
        assert read_examples(FILES / name) == expected


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("half-an-emoji.jsonl", "line 1 has half of a character"),
        ("quotes-span-rows.tsv", "ambiguous on lines 2 to 5.*--quotes csv.*--quotes text"),
        ("unquoted-comma.csv", "line 2 has more cells than the header"),
    ],
)
def test_files_that_would_be_misread_are_refused(name, message):
    with pytest.raises(InputError, match=message):
        read_examples(FILES / name)


DEEP = "[" * 2000 + "]" * 2000
BAD_FILES = [
    ("text;label\na;b\n", "no column named 'input' on line 1, which has: 'text', 'label'"),
    ("Title\ninput,answer\na,b\n", "no column named 'output' on line 2"),
    ("{id},text,label\n1,a,b\n", "no column named 'input' on line 1"),
    ("input,output,Output\na,b,c\n", "more than one column named 'output'"),
    ("input,output\na, b,c\n", "line 2 has more cells than the header"),
    ('input,output\n"open,a\nb,c\n', "line 2 can't be read"),
    ('input,output\n"a, b",c\n"Crispy" soup,d\n', "line 3 can't be read"),
    ("input,output\n", "holds no examples"),
    ("input,output\na,\n", "holds no examples: the column 'output' is empty on line 2"),
    ("", "holds no examples"),
    (f"input,output\n{'a' * 100_001},b", "line 2 has more than 100,000 char"),
    (f"input,output\n{'a' * 200_000},b", "line 2 has more than 100,000 char"),
    ("input|output\n-|-\na|b|c\n", "line 3 has more cells than the header"),
    ("| a | b |\n|---|---|\n| 1 | 2 |\n", "no column named 'input' on line 1, which has: 'a'"),
    ("input|output\n--|--\n" + "a|b\n" * 150_000, "Markdown's limit"),
    ('{"input": "a", "output": "b"}\n{"input": ', "starts on line 2 is not valid"),
    ("{'input': 'a'}", "starts on line 1 is not valid"),
    ('{"input": "a", "output": "b"}\n3', "line 2 is not a JSON object"),
    ('[{"input": "a", "output": "b"}, 3]', "record 2, .* is not a JSON object"),
    ('[{"x": 1}, {"input": "a", "label": "b"}]', "no column named 'output' on record 2"),
    ('{"input": "a", "output": ["b"]}', "line 1 has a list or an object in the column 'output'"),
    (f"\n{DEEP}", "line 2"),
    (f'\n{{"input": "a", "output": {DEEP}}}', "line 2"),
    (json_lines([chat(*[("user", "a"), ("assistant", "b")] * 2)]), "messages on line 1"),
    (json_lines([chat(("assistant", "a"), ("user", "b"))]), "messages on line 1"),
    (CLEAN.encode("utf-16-le"), "not text in UTF-8.*--encoding"),
    (bytes(range(256)), "not text in UTF-8"),
    (gzip.compress(CLEAN.encode())[:-9], "damaged gzip"),
    (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504), r"old Excel file \(.xls\)"),
    (FORMATS["xlsx"][:-100], "can't be read as an Excel workbook"),
    (workbook(A=[["text", "output"]]), "no column named 'input' on sheet 'A' row 1"),
    (workbook(A=[HEADER, ["a", "#N/A"]]), "sheet 'A' row 2 has the error #N/A"),
    (workbook(A=[HEADER, [], ["a", "=1+1"]]), "row 3 has a formula with no saved value"),
    (workbook(A=[]), "holds no examples"),
    (FORMATS["parquet"][:-20], "can't be read as Parquet"),
    (parquet({"text": ["a"], "output": ["b"]}), "no column named 'input'"),
    (parquet({"input": ["a"], "output": [[1]]}), "record 1 has a list"),
    (parquet({"input": [b"\xff"], "output": ["b"]}), "record 1 has bytes"),
    (parquet({"input": ["a" * 100_001], "output": ["b"]}), "record 1 has more than 100,000"),
]


@pytest.mark.parametrize(("content", "message"), BAD_FILES, ids=[case[1] for case in BAD_FILES])
def test_a_bad_file_names_the_cause(read, content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"output_column": "Input"}, "both the inputs and the answers"),
        ({"wrong_column": "output"}, "both the wrong answers and the answers"),
        ({"quotes": "maybe"}, "csv or text"),
        ({"encoding": "klingon"}, "no encoding named 'klingon'"),
        ({"encoding": "hex"}, "no encoding named 'hex'"),
        ({"encoding": "ascii"}, "line 5 is not ascii text"),
    ],
)
def test_a_bad_argument_names_the_cause(read, options, message):
    with pytest.raises(InputError, match=message):
        read(CLEAN, **options)


def test_a_missing_file_is_refused(tmp_path):
    with pytest.raises(InputError, match="there is no file"):
        read_examples(tmp_path / "absent.csv")


def test_columns_can_be_named(read):
    columns = {"input_column": "q", "output_column": "right_answer", "wrong_column": "decoy"}
    assert read("Q,Right answer,Decoy\nx,NA,y\n", **columns) == [Example("x", "NA", "y")]


def test_a_row_may_lack_its_wrong_answer(read):
    with pytest.warns(UserWarning, match="'wrong' is empty on line 3"):
        found = read("input,output,wrong\na,b,c\nd,e,\n", wrong_column="wrong")
    assert found == [Example("a", "b", "c"), Example("d", "e")]


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ('{"input": "x"}\n{"input": "a", "output": "b"}', "'output' is empty on line 1"),
        ("input,output\na,b\n" + ",x\n" * 7, "'input' is empty on line 3, .*line 7 and 2 more"),
        ("|input|output|\n|--|--|\n|a|b|\n\n|c|d|\n", "outside any table .* on line 5"),
        (json_lines([chat(("system", "x"), ("user", "a"), ("assistant", "b"))]), "system mess"),
    ],
)
def test_whatever_is_passed_over_is_named(read, content, warning):
    with pytest.warns(UserWarning, match=warning):
        assert read(content) == [Example("a", "b")]


@pytest.mark.parametrize(
    "content",
    [
        "input,output,note\n1,000 thanks,pos,\nkind staff,pos,\n",
        "input,output,note\nCold, late,neg\nkind staff,pos\n",
        "input,output,,\nCold, late,neg,\nkind staff,pos,,\n",
    ],
)
def test_a_row_that_an_unquoted_comma_may_have_shifted_is_named(read, content):
    with pytest.warns(UserWarning, match="on line 2. Quote any text with ','"):
        read(content)


def test_a_question_about_the_columns_names_is_not_a_header(read):
    with pytest.warns(UserWarning, match="also on line 2, which was read as an example"):
        found = read("input,output,wrong\nWhat is a screen for?,output,input\na,b,c\n")
    assert found == [Example("What is a screen for?", "output"), Example("a", "b")]


def test_every_column_comes_with_its_line(tmp_path):
    path = tmp_path / "rows.csv"
    path.write_text('Title\nid,input,note\n1,"a\nb",x\n\n2,c,\n')
    rows = [(r.number, r.header.names, r.cells) for r in read_rows(path, ["input"])]
    names = ["id", "input", "note"]
    assert rows == [(3, names, ["1", "a\nb", "x"]), (6, names, ["2", "c", ""])]


# Quotes


def test_ambiguous_quotes_can_be_read_either_way():
    path = FILES / "quotes-span-rows.tsv"
    inputs = ['"Best tea in town', "cold soup", "kind staff", 'never again."', "fine"]
    assert [example.input for example in read_examples(path, quotes="text")] == inputs
    assert [example.output for example in read_examples(path, quotes="csv")] == ["neg", "pos"]


def test_ambiguous_quotes_between_commas_follow_the_standard_with_a_warning(read):
    content = (FILES / "quotes-span-rows.tsv").read_text().replace("\t", ",")
    with pytest.warns(UserWarning, match="ambiguous on lines 2 to 5.*--quotes"):
        assert len(read(content)) == 2
    assert len(read(content, quotes="text")) == 5


def test_a_cell_of_several_sentences_is_not_ambiguous(read):
    found = read('input,output\n"Dear Sir, hello\nthanks",pos\n')
    assert found == [Example("Dear Sir, hello\nthanks", "pos")]


def test_a_file_that_never_quotes_keeps_all_its_quotes(read):
    with pytest.warns(UserWarning, match="all quotes were kept as text, since otherwise line 3"):
        found = read('input\toutput\n"Great"\tpos\n"So-so\tneg\n')
    assert found == [Example('"Great"', "pos"), Example('"So-so', "neg")]


@pytest.mark.parametrize("separator", ",;\t|")
def test_whatever_the_csv_module_writes_is_read_back_or_called_ambiguous(read, separator):
    warnings.filterwarnings("ignore", ".*quotes are ambiguous")
    rng = random.Random(0)
    pieces = ["a", "é", "水", " ", '"', ",", ";", "\t", "|", "\n", "\\", "{", "-"]

    def cell():
        return "x" + "".join(rng.choices(pieces, k=rng.randrange(6))) + "y"

    for _ in range(150):
        pairs = [[cell(), cell()] for _ in range(rng.randint(1, 4))]
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
        file = io.StringIO()
        csv.writer(file, delimiter=separator, quoting=quoting).writerows([HEADER, *pairs])
        refusal = None
        try:
            found = read(file.getvalue())
        except InputError as error:
            refusal, found = str(error), read(file.getvalue(), quotes="csv")
        assert refusal is None or (separator == "\t" and "ambiguous" in refusal)
        assert found == [Example(*pair) for pair in pairs]


# Encodings


def test_valid_utf_8_is_always_read_as_utf_8(read):
    rng = random.Random(0)
    pieces = [*"éÃ©ßж水の한😀€…¤¶\u200d\ufeff\x1b\x9d", "charset=latin1", "a", " "]
    for _ in range(300):
        text = "x" + "".join(rng.choices(pieces, k=rng.choice([1, 2, 5, 3000]))) + "y"
        mark = rng.choice(["", "\ufeff"])
        assert read(f"{mark}input,output\n{text},b") == [Example(text, "b")]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_excels_unicode_text_is_read(read, encoding):
    text = "\ufeff" + FORMATS["tsv"].decode().replace("\n", "\r\n")
    with pytest.warns(UserWarning, match="not UTF-8, and was read as utf-16.*--encoding"):
        assert read(text.encode(encoding)) == EXPECTED


@pytest.mark.parametrize("encoding", ["shift_jis", "gbk", "utf-16-le", "utf-8-sig"])
def test_an_encoding_can_be_named(read, encoding):
    assert read(CLEAN.encode(encoding), encoding=encoding) == EXPECTED


# Markdown, JSON, Excel and Parquet


def test_markdown_tables_are_found_on_a_page_and_their_cells_kept_as_written(read):
    page = "# Notes, March\n" + "Some text.\n" * 150 + "\n| a | b |\n|---|---|\n| 1 | 2 |\n\n"
    page += '| **Input** | `output` |\n|:--|--:|\n| "a \\| b | *c* |\n| - | - |\n\n'
    page += "```\ninput | output\n--|--\nnot | this\n```\n\noutput | input\n--|--\n- e | d\n"
    assert read(page) == [Example('"a | b', "*c*"), Example("-", "-"), Example("d", "- e")]


def test_a_table_in_a_cell_does_not_make_the_file_markdown(read):
    table = "|input|output|\n|--|--|\n|a|b|"
    assert read(f'input,output\n"{table}",c\n') == [Example(table, "c")]


def test_a_chats_content_may_come_in_parts(read):
    parts = [{"type": "text", "text": "kind "}, {"type": "text", "text": "staff"}]
    assert read(json_lines([chat(("user", parts), ("assistant", "pos"))])) == [KIND]


@pytest.mark.parametrize(
    "content",
    [
        workbook(train=[HEADER, KIND], test=[HEADER, COLD]),
        json.dumps({"train": [KIND._asdict()], "test": [COLD._asdict()]}),
    ],
    ids=["xlsx", "json"],
)
def test_one_of_several_tables_must_be_chosen(read, content):
    with pytest.raises(InputError, match=r"'train', 'test'\. Choose one with --sheet"):
        read(content)
    with pytest.raises(InputError, match="'train', 'test'"):
        read(content, sheet="dev")
    assert read(content, sheet="test") == [COLD]


@pytest.mark.parametrize(
    ("value", "number_format", "text"),
    [
        (7.0, None, "7"),
        (0.1 + 0.7, None, "0.8"),
        (0, None, "0"),
        (7, "000", "007"),
        (1.5, "0.00", "1.50"),
        (-1234.5, "#,##0", "-1,235"),
        (0.125, "0.0%", "12.5%"),
        (False, None, "FALSE"),
        (datetime.date(2024, 3, 1), None, "2024-03-01"),
        (datetime.datetime(2024, 3, 1, 9, 30), None, "2024-03-01 09:30:00"),
        (datetime.time(0, 0), None, "00:00:00"),
        ("a_x000D_\nb", None, "a\nb"),
    ],
)
def test_excels_values_become_the_text_that_was_seen(read, value, number_format, text):
    assert read(workbook(number_format, A=[HEADER, ["a", value]])) == [Example("a", text)]


def test_formulas_give_their_saved_values_and_other_columns_may_hold_errors(read):
    book = workbook(A=[HEADER, ["a", "b", "#N/A", "=9"], ["c", "=1+1"], ["d", "=T(1)"]])
    book = edited(book, b"<f>1+1</f><v/>", b"<f>1+1</f><v>2</v>")
    book = edited(book, b'<c r="B4">', b'<c r="B4" t="str">')
    with pytest.warns(UserWarning, match="'output' is empty on sheet 'A' row 4"):
        assert read(book) == [Example("a", "b"), Example("c", "2")]


def test_a_sheet_is_read_past_the_range_that_it_claims(read):
    book = edited(workbook(A=[HEADER, *PAIRS]), b'ref="A1:B4"', b'ref="A1:A1"')
    assert read(book) == EXPECTED


@pytest.mark.parametrize(
    ("value", "kind", "text"),
    [
        (0, pa.int64(), "0"),
        (1.0, pa.float64(), "1"),
        (0.1, pa.float32(), "0.1"),
        (decimal.Decimal("1.50"), pa.decimal128(3, 2), "1.50"),
        (False, pa.bool_(), "false"),
        (datetime.date(2024, 3, 1), pa.date32(), "2024-03-01"),
        (datetime.datetime(2024, 3, 1), pa.timestamp("ns"), "2024-03-01"),
        (datetime.datetime(2024, 3, 1, 9, 30), pa.timestamp("ns"), "2024-03-01 09:30:00"),
        (datetime.timedelta(minutes=90), pa.duration("ns"), "1:30:00"),
        ("pos", pa.dictionary(pa.int8(), pa.string()), "pos"),
        ("é".encode(), pa.binary(), "é"),
    ],
)
def test_parquets_values_become_text(read, value, kind, text):
    columns = {"input": ["a"], "output": pa.array([value], kind), "image": [{"bytes": b"\xff"}]}
    assert read(parquet(columns)) == [Example("a", text)]


def test_nan_in_parquet_is_a_missing_answer(read):
    with pytest.warns(UserWarning, match="'output' is empty on record 2"):
        found = read(parquet({"input": ["a", "b"], "output": [1.0, float("nan")]}))
    assert found == [Example("a", "1")]


# Limits


def test_the_limit_holds_for_a_file_and_for_a_pipe(read):
    content = CLEAN.encode().ljust(MAX_FILE_BYTES + 1)
    for reader in (read, read_from_a_pipe):
        with pytest.raises(InputError, match="larger than the limit of 50 MB"):
            reader(content)


def repeated(text, count):
    return pa.DictionaryArray.from_arrays(pa.array([0] * count), pa.array([text]))


def repeats_in_a_list():
    lists = pa.ListArray.from_arrays([0, 2000], repeated("a" * 30_000, 2000))
    return parquet({"input": ["a"], "output": ["b"], "other": lists}, store_schema=False)


PACKED = {
    "gzip": lambda: gzip.compress(CLEAN.encode().ljust(MAX_FILE_BYTES + 1), compresslevel=1),
    "xlsx": lambda: edited(workbook(A=[HEADER]), b"</row>", b"</row>" + b" " * MAX_FILE_BYTES),
    "parquet": lambda: parquet({"input": ["a" * MAX_FILE_BYTES], "output": ["b"]}),
    "parquet-repeats": lambda: parquet(
        {"input": repeated("a" * 30_000, 2000), "output": repeated("b", 2000)}, store_schema=False
    ),
    "parquet-repeats-in-a-list": repeats_in_a_list,
}


@pytest.mark.parametrize("name", PACKED)
def test_the_limit_holds_for_what_a_file_unpacks_to(read, name):
    content = PACKED[name]()
    assert len(content) < MAX_FILE_BYTES / 10
    with pytest.raises(InputError, match="unpacks to more than the limit of 50 MB"):
        read(content)


def test_the_limit_counts_each_use_of_a_workbooks_shared_text(read):
    book = workbook(A=[HEADER, *[["a", 0]] * 2000])
    book = edited(book, b't="n"><v>0</v>', b't="s"><v>0</v>')
    with pytest.raises(InputError, match="unpacks to more than the limit of 50 MB"):
        read(with_shared_text(book, "a" * 30_000))


def with_shared_text(book, text):
    """openpyxl writes each text in its cell, where Excel keeps one table of them."""
    kind = "application/vnd.openxmlformats-officedocument.spreadsheetml.sharedStrings+xml"
    entry = f'<Override PartName="/xl/texts.xml" ContentType="{kind}"/>'.encode()
    space = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(book)) as source, zipfile.ZipFile(file, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"<Override", entry + b"<Override", 1))
        target.writestr("xl/texts.xml", f'<sst xmlns="{space}"><si><t>{text}</t></si></sst>')
    return file.getvalue()
