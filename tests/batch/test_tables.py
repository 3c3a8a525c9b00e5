import pytest

from modelport.batch.numbers import parse_number
from support.commands import STRING, identity_model, invoke, json_lines, table_model
from support.needs import corpus_case

CLEAN = 'name,price,count\ntea,1.5,2\n"nuts, salted",1250.25,4\ncafé,-0.5,1\n'
EXPECTED = [
    {"row": 1, "outputs": {"cost": [3.0], "echo": "tea"}},
    {"row": 2, "outputs": {"cost": [5001.0], "echo": "nuts, salted"}},
    {"row": 3, "outputs": {"cost": [-0.5], "echo": "café"}},
]
LINES = (
    '{"name": "tea", "price": 1.5, "count": 2}\n'
    '{"name": "nuts, salted", "price": [1250.25], "count": 4, "spare": null}\n'
    '{"name": "café", "price": -0.5, "count": 1}\n'
)
SAME_ROWS = {
    "clean.csv": CLEAN,
    "byte order mark.csv": "\ufeff" + CLEAN,
    "windows.csv": CLEAN.replace("\n", "\r\n"),
    "old mac.csv": CLEAN.replace("\n", "\r"),
    "empty rows.csv": "\n,,\n" + CLEAN.replace("\n", "\n,,\n\n"),
    "title.csv": "Prices, March; draft\nExported 2024,,\n\n" + CLEAN,
    "semicolons.csv": "sep=;\nname;price;count\ntea;1,5;2\nnuts, salted;1.250,25;4\ncafé;-0,5;1",
    "quoted decimal commas.csv": 'name,price,count\ntea,"1,5",2\n"nuts, salted","1 250,25",4\ncafé,"\u22120,5",1\n',
    "thousands.csv": CLEAN.replace("1250.25", '"1,250.25"'),
    "tabs.tsv": "name\tprice\tcount\ntea\t1.5\t2\nnuts, salted\t1250.25\t4\ncafé\t-.5\t1.0\n",
    "typed.csv": 'Count , NAME, note, Price,,\n2, tea ,, 1.5,,\n4, "nuts, salted",x,1.25025E3\n1,café,,-0.50 \n',
    "joined.csv": CLEAN.replace("café", "name,price,count\ncafé"),
    "clean.jsonl": LINES,
    "windows.jsonl": "\ufeff\r\n" + LINES.replace("\n", "\r\n \r\n"),
}


@pytest.fixture
def run(tmp_path):
    def run(name, content, *flags, model=None, code=0):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        result = invoke("run", model or table_model(tmp_path / "model"), tmp_path / name, *flags, code=code)
        return json_lines(result.stdout), result.stderr

    return run


@pytest.mark.parametrize("name", SAME_ROWS)
def test_tables_as_people_save_them_give_the_same_rows(run, name):
    assert run(name, SAME_ROWS[name])[0] == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", CLEAN.encode("cp1252"), "not UTF-8"),
        ("a.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("a.csv", "", "is empty"),
        ("a.csv", "name,price,count\n", "no rows"),
        ("a.csv", CLEAN.replace("price", "cost"), "no column 'price'. Its header seems to be 'name', 'cost', 'count'"),
        ("a.csv", "name,price,count,price\na,1,2,3\n", "2 columns called 'price'"),
        ("a.csv", CLEAN + '"open,1,2\nb,1,2\n', "line 5: a quoted cell"),
        ("a.csv", "name;price;count\na;1.250;2\n", "'1.250' on line 2, which could be a fraction or"),
        ("a.csv", 'name,price,count\na,"1,250",2\n', "'1,250' on line 2, which could be a fraction or"),
        ("a.tsv", "name\tprice\tcount\na\t1.250\t2\n", "'1.250' on line 2, which could be a fraction or"),
        ("a.csv", "name|price|count\na|1.250|2\n", "'1.250' on line 2, which could be a fraction or"),
        ("a.csv", 'name,price,count\na,"1.250",2\n', "'1.250' on line 2, which could be a fraction or"),
        ("a.csv", "tea,1,2\n" + CLEAN, "whether line 1, 'tea,1,2', is data. Pass --header-line 2"),
        ("a.csv", "name;price;count\na;1.5;2\nb;1,5;2\n", "both decimal marks"),
        ("a.jsonl", "[\n  {}\n]\n", "over several lines"),
        ("a.jsonl", "\n", "no rows"),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value else "",
)
def test_a_table_that_leaves_doubt_is_refused_with_the_cause(run, name, content, message):
    rows, errors = run(name, content, code=1)
    assert rows == [] and message in errors


@pytest.mark.parametrize(("mark", "cost"), [("point", 2.5), ("comma", 2500)])
def test_the_decimal_mark_can_be_given(run, mark, cost):
    assert run("a.csv", "name;price;count\na;1.250;2\n", "--decimal", mark)[0][0]["outputs"]["cost"] == [cost]


def test_a_bad_row_is_an_error_row_and_the_rest_go_on(run):
    rows, errors = run("a.csv", "name,price,count\na,,1\nb,5%,1\n\nc,1,5,2\nd,2,2\n", code=1)
    assert [row.get("error") for row in rows] == [
        "line 2: 'price' must be a number, but is empty",
        "line 3: 'price' must be a number, but is '5%'",
        "line 5: it has 4 cells, but the header has 3: put a cell that holds ',' in quotes",
        None,
    ]
    assert "3 of 4 inputs failed" in errors
    rows, _ = run("a.jsonl", 'Prices\n{"name": "a"}\n7\n' + LINES.replace("1.5", '"1.5"'), code=1)
    assert [row.get("error", "")[:22] for row in rows] == [
        *("line 1 is not valid JS", "line 2: it lacks 'coun", "line 3: expected an ob", "line 4: input 'price' "),
        *("", ""),
    ]


@pytest.mark.parametrize(
    ("content", "flags"),
    [
        ("a,b\n1.5,2\n3,4\n", []),
        ("0,1\n1.5,2\n3,4\n", ["--header-line", "1"]),
        ("RI,Na\n1.5,2\nRI,Na\n3,4\n", ["--header-line", "1"]),
        ("# a,b\n1.5,2\n\ufeff# a,b\n3,4\n", []),
        ("Readings; raw\n2024 edition,\na,b\n1.5,2\n3,4\n", []),
        ("Year,2024\na,b\n1.5,2\n3,4\n", ["--header-line", "2"]),
        ("1.5\t2\n3\t4\n", ["--no-header"]),
        ("1.5,2\n3,4\n", []),
        ("Readings\n1.5,2\n3,4\n", []),
        ("Readings\n\na;b\n1,5;2\n3;4\n", []),
        ("1,5;2\n3;4\n", []),
        ("id,a,b\n7,1.5,2\n8,3,4\n", ["--keep", "id"]),
        ("b,id,a\n2,7,1.5\n4,8,3\n", ["--column", "a", "--column", "x=b"]),
        ('x\n"[1.5, 2]"\n"[3, 4]"\n', []),
    ],
    ids=repr,
)
def test_a_vector_input_takes_several_columns(run, tmp_path, content, flags):
    rows, _ = run("a.csv", content, *flags, model=identity_model(tmp_path / "model", -1, 2))
    assert [row["outputs"]["y"] for row in rows] == [[1.5, 2], [3, 4]]


@pytest.mark.parametrize("content", ["id,a,b\n7,1,\n8,3,4\n", ",a\n0,5\n1,6\n", "Unnamed: 0,a\n0,5\n"], ids=repr)
def test_columns_that_do_not_fit_a_vector_are_not_guessed_at(run, tmp_path, content):
    _, errors = run("a.csv", content, model=identity_model(tmp_path / "model", -1, 2), code=1)
    assert "nor 2 columns" in errors


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("a.csv", 'text\nWell, fine; yes\n"two\r\nlines"\n', []),
        ("a.csv", 'id,review\n1,"Well, fine; yes"\n2,"two\nlines"\n', ["--column", "review"]),
        ("a.jsonl", '"Well, fine; yes"\n{"text": "two\\nlines"}\n', []),
    ],
)
def test_text_models(run, tmp_path, name, content, flags):
    rows, _ = run(name, content, *flags, model=identity_model(tmp_path / "model", -1, dtype=STRING))
    assert [row["outputs"]["y"] for row in rows] == ["Well, fine; yes", "two\nlines"]


@pytest.mark.parametrize(
    "first", ["7,,", "NA,NA,2", "0,1,2", "NA,null,?", "oops,1,2", "oops,,", "5%,6%,7%", "low,low,low", "a,b", ",,9"]
)
def test_a_first_row_that_may_be_data_is_asked_about(run, tmp_path, first):
    model, content = identity_model(tmp_path / "model", -1, 3), f"{first}\n3.5,4,5\n"
    rows, errors = run("a.csv", content, model=model, code=1)
    assert rows == [] and "--header-line 1" in errors and "--no-header" in errors
    rows, _ = run("a.csv", content, "--no-header", model=model, code=int(first != "0,1,2"))
    assert len(rows) == 2 and rows[1] == {"row": 2, "outputs": {"y": [3.5, 4, 5]}}


@pytest.mark.parametrize(
    ("size", "content", "flags", "expected"),
    [
        (2, "0,1\n0,1\n2,3\n", ["--header-line", "1"], [[0, 1], [2, 3]]),
        (2, ",\n1,2\n,\n3,4\n", [], [None, [1, 2], None, [3, 4]]),
        (1, 'x\n1\n""\n2\n', [], [[1], None, [2]]),
        (1, "value\n1,5\n2\n", [], [[1.5], [2]]),
        (1, "1,5\n2,5\n", ["--decimal", "comma"], [[1.5], [2.5]]),
        (1, "id,x\n1,1.250\n", [], [[1.25]]),
        (1, "id,x,note\n1,2,\n3,4\n5,6,7,\n", [], [[2], None, None]),
        (1, "x,note\n1,a,\n2,b,\n", [], [[1], [2]]),
        (1, "value,\n1.250,\n3,\n", [], [[1.25], [3]]),
        (None, "text\n12\ntext\n", [], ["12", "text"]),
        (1, "NA\n1\n", [], "whether line 1"),
        (1, "value\noops\n1\n", [], "whether line 2"),
        (1, "x\n1.250\n", [], "could be a fraction"),
        (1, "1,5\n2,5\n", [], "--decimal comma"),
        (1, "id,value\n1,5\n2,5\n", [], "no column 'x'"),
        (1, "1,5\n2,6\n", ["--column", "1"], "whether line 1"),
        (None, 'text\ntext\n""\nx\nhello,text\n', [], ["text", "", "x", "hello,text"]),
        (None, "one\ntext\ntwo\n", [], "whether line 1"),
        (None, "one, two\ntext\n", ["--no-header"], ["one, two", "text"]),
        (None, "1,one\n2,two\n", ["--no-header"], "does not have the 1 columns"),
        (None, "id,text\n1,a\nid,text\n2,b\n", [], ["a", "b"]),
        (None, "kind,text\nkind,text\n", [], "data or a repeat of the header"),
        (None, "kind,text\nkind,text\n", ["--header-line", "1"], ["text"]),
    ],
    ids=repr,
)
def test_no_row_is_lost_or_misread(run, tmp_path, size, content, flags, expected):
    """What is expected is each row's value, with None for an error row, or else a refusal."""
    folder = tmp_path / "model"
    model = identity_model(folder, -1, size) if size else identity_model(folder, -1, dtype=STRING)
    is_refused = isinstance(expected, str)
    rows, errors = run("a.csv", content, *flags, model=model, code=int(is_refused or None in expected))
    assert [row.get("outputs", {}).get("y") for row in rows] == ([] if is_refused else expected)
    assert not is_refused or expected in errors


def test_what_is_passed_over_is_noted(run):
    _, notes = run("a.csv", "Prices\n" + CLEAN.replace("café", ",,\nname,price,count\ncafé"))
    for kind in ("titles above line 2", "empty rows, first on line 5", "repeats of the header, first on line 6"):
        assert kind in notes


def test_json_lines_with_a_doubled_or_unknown_key(run):
    rows, _ = run("a.jsonl", LINES.replace('"count": 2', '"count": 2, "count": 3'), code=1)
    assert "'count' is given more than once" in rows[0]["error"] and rows[1:] == EXPECTED[1:]
    assert "has the key 'id'" in run("a.jsonl", LINES, "--keep", "id", code=1)[1]


def test_kept_columns_lead_each_row(run):
    rows, _ = run("a.csv", "id,label,name,price,count\n007,yes,a,1,2\n", "--keep", "id", "--keep", "label")
    assert rows == [{"row": 1, "id": "007", "input_label": "yes", "outputs": {"cost": [2], "echo": "a"}}]


def test_objects_become_examples_for_a_regress_signature(run):
    model = corpus_case("sm-half-plus-two-tf2-regress").model
    rows, _ = run("a.jsonl", '{"x": 1.0}\n{"x": 4.0}\n', "--signature", "regress_x_to_y", model=model)
    assert [row["outputs"]["outputs"] for row in rows] == [[2.5], [4]]


@pytest.mark.parametrize("cell", ["", ".", "-", "1_0", "1,23", "12,34.5", "0,123.5", "1e", "1.2.3", "٣", "9" * 500])
def test_what_is_no_number(cell):
    assert parse_number(cell, ".") is None


def test_whole_numbers_stay_exact():
    assert parse_number("9007199254740993", ".") == 9007199254740993


@pytest.mark.parametrize("suffix", [".csv", ".jsonl"])
def test_rows_by_columns_are_those_of_one_row_at_a_time(tmp_path, suffix):
    """Most batches are plain, and each of the odd cells sends one batch the slow way."""
    prices = [f"{(number - 700) / 7:.{number % 9}e}" for number in range(2000)]
    for place, odd in zip(range(300, 2000, 270), ("-0", "nan", "1e39", "", "1_0", "1e", "+.5"), strict=True):
        prices[place] = odd
    (tmp_path / "in.csv").write_text("name,price,count\n" + "".join(f"=n,{price},3\n" for price in prices))
    model, results = table_model(tmp_path / "model"), []
    for size in (256, 1):
        out = tmp_path / f"{size}{suffix}"
        invoke(
            "run",
            model,
            tmp_path / "in.csv",
            "-o",
            out,
            "--output",
            "cost",
            "--keep",
            "name",
            "--batch-size",
            size,
            code=1,
        )
        results.append(out.read_bytes())
    assert results[0] == results[1] and results[0].count(b"line ") == 4
