"""inferd score: folders, tables and JSON Lines, as people have them."""

import csv
import json
import os
import pty
import shutil
import signal
import subprocess
import threading

import graphs
import numpy as np
import pictures
import pytest
from harness import DIGITS, INFERD, run, wait_for
from text_models import close, write_embedder

SAMPLE = DIGITS / "sample.png"
MODELS = {
    "three": "(float[N,3] x) => (float[N,3] y) { y = Identity(x) }",
    "one": "(float[N,1] x) => (float[N,1] y) { y = Identity(x) }",
    "any": "(float[N,W] x) => (float[N,W] y) { y = Identity(x) }",
    "square": "(float[N,2,2] x) => (float[N,2,2] y) { y = Identity(x) }",
    "best": "(float[N,2] x) => (int64[N,1] y) { y = ArgMax<axis=1>(x) }",
    "echo": "(string[N,1] x) => (string[N,1] y) { y = Identity(x) }",
    "people": "(float[N,1] height, int64[N] age, string[N,1] city) => "
    "(float[N,1] h, int64[N] a, string[N,1] c) "
    "{ h = Identity(height) a = Identity(age) c = Identity(city) }",
}


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    root = tmp_path_factory.mktemp("models")
    for name, text in MODELS.items():
        graphs.save(root, name, graphs.model(text))
    return root


def lines_of(text):
    return [json.loads(line) for line in text.splitlines()]


@pytest.fixture
def score(models, tmp_path):
    """score(model, contents, *flags) gives the lines, and keeps the messages."""

    def call(model, contents, *flags, name="in.csv", status=0):
        (tmp_path / name).write_bytes(contents.encode() if isinstance(contents, str) else contents)
        result = run("score", models / model, name, *flags, status=status, cwd=tmp_path)
        call.messages = result.stderr
        return lines_of(result.stdout)

    return call


def results(lines):
    return [line.get("result", line.get("error")) for line in lines]


# ---- Folders -------------------------------------------------------------------------------------


def test_a_folder_is_scored_in_order_past_its_bad_files(serve, tmp_path):
    (tmp_path / "b").mkdir()
    for name in "a.png", "b/no_extension", "c.PNG", ".hidden.png":
        shutil.copy(SAMPLE, tmp_path / name)
    (tmp_path / "b" / "cut.png").write_bytes(SAMPLE.read_bytes()[:60])
    (tmp_path / "b" / "up").symlink_to(tmp_path)
    (tmp_path / "notes.txt").write_text("taken in spring")
    result = run("score", DIGITS, ".", "absent.png", cwd=tmp_path, status=1)
    lines = lines_of(result.stdout)
    sources = ["./a.png", "./b/cut.png", "./b/no_extension", "./c.PNG", "absent.png"]
    assert [line["source"] for line in lines] == sources
    assert ["error" in line for line in lines] == [False, True, False, False, True]
    expected = serve(DIGITS).post("/models/digits", SAMPLE.read_bytes()).json()
    assert [each["label"] for each in lines[0]["result"]] == [each["label"] for each in expected]
    assert lines[3]["result"][0]["score"] == pytest.approx(expected[0]["score"], rel=1e-5)
    assert "3 scored, 2 failed" in result.stderr and "./notes.txt, was skipped" in result.stderr


def test_a_failed_download_is_not_called_bad_json(tmp_path):
    (tmp_path / "a.jpg").write_text("<html>Not found</html>")
    (tmp_path / "b.png").touch()
    assert results(lines_of(run("score", DIGITS, tmp_path, status=1).stdout)) == [
        "it is named as an image, but does not start as one",
        "it is named as an image, but is empty",
    ]
    assert "b.png: it is named as" in run("predict", DIGITS, tmp_path / "b.png", status=1).stderr


def test_classes_have_columns_and_a_pipe_may_hold_an_image(tmp_path):
    with SAMPLE.open("rb") as image:
        run("score", DIGITS, "-", "--output", tmp_path / "out.csv", stdin=image)
    (row,) = csv.DictReader((tmp_path / "out.csv").open())
    best = json.loads(row["result"])[0]
    assert (row["source"], row["label"], float(row["score"])) == ("'-", *best.values())
    (line,) = lines_of(run("score", DIGITS, SAMPLE, "--verb", "predict").stdout)
    assert len(line["result"]) == 10


def test_a_table_in_a_folder_that_cannot_be_made_out_stops_no_other(models, tmp_path):
    for name, text in ("a.csv", "1,2,3"), ("b.csv", "id,name\n1,2"), ("c.csv", "4,5,6"):
        (tmp_path / name).write_text(text)
    first, bad, last = lines_of(run("score", models / "three", ".", cwd=tmp_path, status=1).stdout)
    assert results([first, last]) == [[1, 2, 3], [4, 5, 6]]
    assert bad["source"] == "./b.csv" and "has 2 columns" in bad["error"]


def test_images_that_crowd_each_other_out_of_memory_are_all_scored(tmp_path):
    means = "(float[N,3,512,512] x) => (float[N,3] y) { y = ReduceMean<axes=[2,3],keepdims=0>(x) }"
    config = {"image": {"mean": [0, 0, 0], "std": [1, 1, 1]}}
    model = graphs.save(tmp_path, "means", graphs.model(means), config=config)
    (tmp_path / "in").mkdir()
    reds = [n % 256 for n in range(400)]
    for n, red in enumerate(reds):
        pictures.Image.new("RGB", (8, 8), (red, 0, 0)).save(tmp_path / "in" / f"{n:03}.png")
    flags = "--verb", "predict", "--max-memory-bytes", "64M"
    result = run("score", model, tmp_path / "in", *flags)
    assert [round(red) for red, _, _ in results(lines_of(result.stdout))] == reds


def test_a_folder_of_more_names_than_a_page_keeps_its_order(models, tmp_path):
    (tmp_path / "body").write_text('{"instances": [[7]]}')
    (tmp_path / "in").mkdir()
    names = [f"in/{n}" for n in range(34_000)]
    for name in names:
        os.link(tmp_path / "body", tmp_path / name)
    lines = lines_of(run("score", models / "one", "in/", cwd=tmp_path).stdout)
    assert lines == [{"source": name, "result": [7]} for name in sorted(names)]


# ---- Tables --------------------------------------------------------------------------------------

ROWS = [[1.5, -2, 1234.5], [0.25, 3, 6]]
SAME_TABLES = {
    "bare": "1.5,-2,1234.5\n0.25,3,6",
    "header": "a,b,c\n1.5,-2,1234.5\n.25,+3,6.\n",
    "windows": "\ufeffa,b,c\r\n1.5,-2,1234.5\r\n\r\n,,\r\n2.5E-1,003,6\r\n",
    "old mac": "a,b,c\r1.5,-2,1234.5\r0.25,3,6\r",
    "german": "Messung;;\n;;\na;b;c\n1,5;-2;1.234,5\n0,25;3;6\n",
    "french": "1,5;\u22122;1\u202f234,5\n0,25;3;6\n",
    "quoted": '"a","b","c"\n"1.5","-2","1,234.5"\n" 0.25 ", 3 ,6\n',
    "quoted commas": 'a,b,c\n"1,5",-2,"1234,5"\n"0,25",3,6\n',
    "tabs": "Report\t2024\na\tb\tc\n1.5\t-2\t1234.5\n0.25\t3\t6\n",
    "declared": "sep=|\na|b|c\n1.5|-2|1234.5\n0.25|3|6\n",
    "indexed": ",a,b,c\n0,1.5,-2,1234.5\n1,0.25,3,6\n",
    "indexed twice": ",Unnamed: 0,a,b,c\n0,0,1.5,-2,1234.5\n1,1,0.25,3,6\n",
    "margins": ",,,,,\n,a,b,c,,\n,1.5,-2,1234.5,,\n,0.25,3,6,,\n",
    "spacer": "a,,b,c\n1.5,,-2,1234.5\n0.25,,3,6\n",
    "title alone": "My numbers\n1.5,-2,1234.5\n0.25,3,6\n",
    "two-line heading": '"first\nof three",b,c\n1.5,-2,1234.5\n0.25,3,6\n',
}


@pytest.mark.parametrize("model", ["three", "any"])
@pytest.mark.parametrize("form", SAME_TABLES)
def test_a_table_reads_the_same_however_it_was_saved(score, model, form):
    assert results(score(model, SAME_TABLES[form])) == ROWS


@pytest.mark.parametrize(
    ("model", "text", "flags", "expected"),
    [
        ("three", "1,234;2;3\n", [], [[1.234, 2, 3]]),
        ("three", "1.234;2,5;3\n", [], [[1234, 2.5, 3]]),
        ("three", "1.234;2.5;3\n", [], [[1.234, 2.5, 3]]),
        ("three", "1.234;2;3\n", ["--decimal", "comma"], [[1234, 2, 3]]),
        ("three", "TRUE,false,12'345\n", [], [[1, 0, 12345]]),
        ("three", "id,c,a,b\nx,3,1,2\n", ["--columns", "a,b,c"], [[1, 2, 3]]),
        ("three", "0,1,2\n1.5,2,3\n", ["--header", "yes"], [[1.5, 2, 3]]),
        ("three", "0,1,2\n1.5,2,3\n", ["--header", "no"], [[0, 1, 2], [1.5, 2, 3]]),
        ("three", ",0,1,2\n0,1.5,2,3\n", [], [[1.5, 2, 3]]),
        ("one", ",0\n0,15\n1,25\n", [], [[15], [25]]),
        ("three", "a,b,c\n", [], []),
        ("three", "", [], []),
        ("one", "weight\n1,5\n2\n", [], [[1.5], [2]]),
        ("one", "id;X\nfirst;1,5\n", [], [[1.5]]),
        ("one", "1,5\n", ["--decimal", "comma"], [[1.5]]),
        ("square", "1,2,3,4\n", [], [[[1, 2], [3, 4]]]),
    ],
)
def test_tables(score, model, text, flags, expected):
    assert results(score(model, text, *flags)) == expected


def test_columns_go_to_inputs_by_name(score):
    text = 'Staff, 2026\n\nid;City ;age;HEIGHT\n7;"Tromsø; ""N""";1 030;1,85\n8;;41;2\n'
    assert score("people", text) == [
        {"source": "in.csv:4", "result": {"h": [1.85], "a": 1030, "c": ['Tromsø; "N"']}},
        {"source": "in.csv:5", "result": {"h": [2], "a": 41, "c": [""]}},
    ]


def test_columns_find_the_inputs_that_skl2onnx_renamed(models, score):
    text = """(float[N,1] width__cm_, float[N,1] _2nd) => (float[N,1] y) {
        filled = ai.onnx.ml.Imputer<imputed_value_floats=[7.], replaced_value_float=0.>(_2nd)
        y = Sub(width__cm_, filled) }"""
    model = graphs.model(text)
    model.opset_import.add(domain="ai.onnx.ml", version=1)
    graphs.save(models, "renamed", model)
    assert results(score("renamed", "2nd,Width (cm)\n1,5\n")) == [[4]]
    assert results(score("renamed", '{"2nd": 1, "width (cm)": 5}', name="in.jsonl")) == [[4]]
    assert "not used" not in score.messages


def test_a_quote_within_a_cell_takes_in_no_other_row(score):
    text = 'city\theight\tage\n"Old" York\t1\t2\nRome\t3\t4\n"Oslo"\t5\t6\n'
    assert [row["c"] for row in results(score("people", text))] == [
        ['"Old" York'],
        ["Rome"],
        ["Oslo"],
    ]


def save_knower(root, name, known, nested=False):
    """Gives a string's place among those known, or -1, as an encoder of categories does."""
    find = f"""ai.onnx.ml.LabelEncoder<keys_strings={json.dumps(known, ensure_ascii=False)},
        values_int64s={list(range(len(known)))}, default_int64=-1>(job)"""
    if nested:
        find = f"""If<then_branch = a () => (int64[N] p) {{ p = {find} }},
                      else_branch = b () => (int64[N] q) {{ q = Identity(age) }}>(old)"""
    model = graphs.model(f"""(int64[N] age, string[N] job) => (int64[N] y) {{
        most = ReduceMax<keepdims=0>(age) old = Cast<to=9>(most) y = {find} }}""")
    model.opset_import.add(domain="ai.onnx.ml", version=2)
    graphs.save(root, name, model)


def save_chain(root, name, member, inputs, output):
    wires = {"inputs": {port: port for port in inputs}, "outputs": {output: output}}
    pipeline = {"inputs": inputs, "outputs": [output], "steps": [{"model": member, **wires}]}
    (root / name).mkdir()
    (root / name / "config.json").write_text(json.dumps({"pipeline": pipeline}))


@pytest.mark.parametrize("kind", ["plain", "nested", "chained"])
def test_a_category_is_trimmed_unless_the_model_knows_it_as_it_stands(models, score, kind):
    known = ["Oslo", " Private", "Private", "Rome\u00a0", "a, b"]
    save_knower(models, "link" if kind == "chained" else kind, known, kind == "nested")
    if kind == "chained":
        save_chain(models, kind, "link", ["age", "job"], "y")
    cells = {" Oslo ": 0, "\u00a0Oslo\u3000": 0, "\tOslo": 0, " Private": 1, "Private": 2}
    cells |= {"Private ": 2, "Rome\u00a0": 3, " Paris": -1}
    for quote in "", '"':
        table = "age, job\n" + "".join(f"30,{quote}{cell}{quote}\n" for cell in cells)
        assert results(score(kind, table)) == list(cells.values())
    assert results(score(kind, 'id, "job", age\n1, "a, b" , 30\n2, " Private" ,30')) == [4, 1]


def test_free_text_keeps_its_white_space(models, score):
    text = """(string[N] note, string[N] city) => (int64[N] words, string[N] n, string[N] c) {
        parts, words = StringSplit<delimiter=" ">(note) n = Identity(note) c = Identity(city) }"""
    graphs.save(models, "notes", graphs.model(text, opset=20))
    save_chain(models, "notes-chained", "notes", ["note", "city"], "n")
    table = 'note,city\n a b , Oslo\n" c\u00a0"," Rome "\n" ""d"" ",Bern\n'
    rows = list(csv.DictReader(table.splitlines()))
    assert results(score("notes", table)) == [
        {"words": len(row["note"].split(" ")), "n": row["note"], "c": row["city"].strip()}
        for row in rows
    ]
    assert results(score("notes-chained", table)) == [row["note"] for row in rows]


def test_a_bad_row_is_named_and_the_rest_go_on(score):
    rows = ["1,x,3", "1,2", "1,2,3,4", "1,,3", '"1,2,3",2,3', "1,2,3", "1,2,3%"]
    lines = score("three", "\n".join(rows), status=1)
    assert [line["source"] for line in lines] == [f"in.csv:{n}" for n in range(1, 8)]
    assert results(lines) == [
        "column 2: 'x' is not a number",
        "it has 2 cells, and the table has 3 columns",
        "it has 4 cells, and the table has 3 columns",
        "a cell has no value, and the model cannot do without it",
        "column 1: '1,2,3' is not a number",
        [1, 2, 3],
        "column 3: '3%' is not a number",
    ]
    assert "1 scored, 6 failed" in score.messages and "in.csv:1: column 2" in score.messages
    assert score("three", "a,b,c\n") == [] and "in.csv holds nothing to score" in score.messages


@pytest.mark.parametrize(
    ("model", "text", "words"),
    [
        ("three", "1.234;2;3\n", "'1.234' may be decimal, or for thousands"),
        ("three", '"1,234",2,3\n', "say --decimal point or --decimal comma"),
        ("three", "id,a,b,c\n1,2,3,4\n", "has 4 columns, and the model takes 3; name those to use"),
        ("three", "0,1,2\n1.5,2,3\n", "may be a header or a row"),
        ("three", '1,2,3\n"4,5,6\n7,8,9\n', "in.csv:2: a quote is never closed"),
        ("three", "1,2,3\n".encode("utf-16"), "is UTF-16"),
        ("three", b"PK\3\4 a workbook", "is a workbook"),
        ("three", ",a,b\n0,1.5,2\n", "has 2 columns, and the model takes 3"),
        ("three", "Unnamed: 0,a,b\n0,1.5,2\n", "has 2 columns, and the model takes 3"),
        ("three", "NA,NA,NA\n1,2,3\n", "in.csv:1: a cell has no value"),
        ("one", "x\tunused\n1.234\t0,5\n", "'1.234' may be decimal, or for thousands"),
        ("one", "x;unused\n1,234;0.5\n", "'1,234' may be decimal, or for thousands"),
        ("best", "a,b\n,2\n", "the model cannot do without it"),
        ("one", "size,axis\n1,y\n2,x\n3,4\n", "line 3 has 'x', but may be a header or a row"),
        ("one", "3,4\n5,6\n", "if those are decimal commas, say --decimal comma"),
        ("people", "1.8,30,Oslo\n", "it needs a header that names the columns"),
        ("people", "height,age,ctiy\n1,2,a\n", "has no column 'city'; the nearest is 'ctiy'"),
        ("people", "height,age,city,age\n1,2,a,3\n", "has 'age' twice"),
        ("people", "height,age,city\n1,2,Tromsø\n".encode("cp1252"), '"CSV UTF-8"'),
        ("people", "height,age,city\n1,,a\n", "column 'age': it has no value"),
        ("people", "height,age,city\n1,2.5,a\n", "2.5"),
    ],
)
def test_what_is_ambiguous_or_wrong_names_its_cause(score, model, text, words):
    lines = score(model, text, status=1)
    assert words in score.messages + str(
        lines[-1]["error"] if lines and "error" in lines[-1] else ""
    )


def test_json_lines_are_rows_or_bodies(score):
    text = (
        '\ufeff[1, 2]\r\n\r\n{"x": [3]}\n{"instances": [[4], [5]]}\n{"id": 9, "x": [6]}\n[1], [2]\n'
    )
    lines = score("any", text + '{"z": [1]}', name="in.jsonl", status=1)
    assert results(lines)[:4] == [[1, 2], [3], [[4], [5]], [6]]
    assert [line["source"][-1] for line in lines if "error" in line] == ["6", "7"]
    assert "such as 'id', are not used" in score.messages


def test_json_lines_may_be_joined_from_files_with_byte_order_marks(score):
    text = '\ufeff[1]\n\ufeff\n\ufeff[2]\n\ufeff{"x": [3]}\n'
    assert results(score("any", text, name="in.jsonl")) == [[1], [2], [3]]


def test_texts_come_from_files_lines_and_columns(models, score):
    model = write_embedder(models / "vectors")
    texts = ["the cat sat, and slept", "a dog"]
    table = "id,Text\n" + "".join(f'{n},"{text}"\n' for n, text in enumerate(texts))
    for lines in (
        score("vectors", table),
        score("vectors", table.replace("Text", "review"), "--columns", "review"),
        score("vectors", "text\n" + "\n".join(texts)),
        score("vectors", "\n".join(texts), "--header", "no"),
        score("vectors", "\r\n".join(texts), "--input-format", "lines", name="in.txt"),
        score("vectors", f'"{texts[0]}"\n{{"id": 1, "text": "{texts[1]}"}}', name="in.jsonl"),
        [line for text in texts for line in score("vectors", text + "\n", name="in.txt")],
    ):
        close(np.reshape(results(lines), (2, -1)), model.vectors(texts))
    score("vectors", "review\na dog\n", status=1)
    assert "say whether 'review' is a header" in score.messages


def test_a_pipe_of_texts_is_known_by_its_first_line(tmp_path):
    model = write_embedder(tmp_path / "vectors")
    for piped, texts in (
        ('"the cat" sat\na dog\n', ['"the cat" sat', "a dog"]),
        ("[cat] sat\na dog\n", ["[cat] sat", "a dog"]),
        ("text, and a cat\na dog\n", ["text, and a cat", "a dog"]),
        ('"the cat"\n"a dog"\n', ["the cat", "a dog"]),
        ('id,Text\r\n1,"sat, and slept"\r\n2,a dog\r\n', ["sat, and slept", "a dog"]),
        ('"text";"id"\n"the cat";1\n"a dog";2\n', ["the cat", "a dog"]),
    ):
        (tmp_path / "piped").write_text(piped)
        with (tmp_path / "piped").open("rb") as file:
            lines = lines_of(run("score", tmp_path / "vectors", "-", stdin=file).stdout)
        close(np.array(results(lines)), model.vectors(texts))


def test_lines_go_to_a_lone_input_of_strings(score):
    lines = score("echo", "a, b\nc\n", "--input-format", "lines", name="in.txt")
    assert results(lines) == [["a, b"], ["c"]]


# ---- Output --------------------------------------------------------------------------------------

RISKY = ["=1+1", "+1", "-x", "@SUM(A1)", " =1", "\t1", 'a "b",\nc', "plain"]


def write_people(path, cities):
    with path.open("w", newline="") as file:
        rows = [[-n - 0.5, n, city] for n, city in enumerate(cities)]
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([["height", "age", "city"], *rows])


def test_no_text_in_a_csv_is_a_formula(models, tmp_path):
    people = [{"height": [-n - 0.5], "age": n, "city": [city]} for n, city in enumerate(RISKY)]
    (tmp_path / "=in.jsonl").write_text("\n".join(map(json.dumps, people)))
    run(
        "score",
        models / "people",
        "=in.jsonl",
        "=no.csv",
        "--output",
        "o.csv",
        cwd=tmp_path,
        status=1,
    )
    *rows, failure = csv.DictReader((tmp_path / "o.csv").open(newline=""))
    assert [row["c"] for row in rows] == ["'" + text for text in RISKY[:6]] + RISKY[6:]
    assert rows[1] == {"source": "'=in.jsonl:2", "h": "-1.5", "a": "1", "c": "'+1", "error": ""}
    assert failure["source"] == "'=no.csv" and failure["h"] == "" and failure["error"]


def test_classify_gives_its_own_columns_and_not_those_of_the_outputs(models, score, tmp_path):
    text = "(float[N,2] x) => (int64[N,1] i, float[N,2] p) { i = ArgMax<axis=1>(x) p = Softmax(x) }"
    graphs.save(models, "both", graphs.model(text), labels=["no", "yes"])
    score("both", "0,30\n", "--verb", "classify", "--output", "o.csv")
    (row,) = csv.DictReader((tmp_path / "o.csv").open())
    assert (row["label"], float(row["score"])) == ("yes", 1) == tuple(json.loads(row["result"])[0])


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_resume_gives_the_same_file_wherever_it_was_cut(models, tmp_path, name):
    write_people(tmp_path / "in.csv", RISKY)
    with (tmp_path / "in.csv").open("a") as file:
        file.write("bad,1,x\n1,2,last\n")
    command = ["score", models / "people", "in.csv", "--output", name, "--resume"]
    run(*command, cwd=tmp_path, status=1)
    whole = (tmp_path / name).read_bytes()
    for length in [*range(0, len(whole), 23), len(whole) - 1, len(whole)]:
        (tmp_path / name).write_bytes(whole[:length])
        assert "9 scored, 1 failed" in run(*command, cwd=tmp_path, status=1).stderr
        assert (tmp_path / name).read_bytes() == whole

    shutil.copy(tmp_path / "in.csv", tmp_path / "other.csv")
    command[2] = "other.csv"
    assert "cannot resume" in run(*command, cwd=tmp_path, status=1).stderr
    assert (tmp_path / name).read_bytes() == whole


@pytest.mark.parametrize(("name", "row"), [("in.csv", "{}"), ("in.jsonl", '{{"x": [{}]}}')])
def test_resume_refuses_a_source_that_changed_and_takes_one_that_grew(score, tmp_path, name, row):
    def call(*numbers, end="\n", status=0):
        table = "\n".join(map(row.format, numbers)) + end
        score("one", table, "--output", "out.jsonl", "--resume", name=name, status=status)
        assert (f"{name} has changed" in score.messages) == bool(status)
        return results(lines_of((tmp_path / "out.jsonl").read_text()))

    assert call(5, 4) == [[5], [4]]
    for numbers in (4, 5), (5,), (5, 6, 7):
        assert call(*numbers, status=1) == [[5], [4]]
    assert call(5, 4, 3, end="") == [[5], [4], [3]]
    call(5, 4, 2, end="", status=1)
    call(5, 4, 3, end="0\n", status=1)
    assert call(5, 4, 3, 2) == [[5], [4], [3], [2]]


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl"])
def test_resume_adds_no_answers_of_another_origin(tmp_path, name):
    graphs.save(tmp_path, "net", graphs.scale(2))
    steps = [{"model": "net", "inputs": {"x": "x"}, "outputs": {"y": "y"}}]
    (tmp_path / "all").mkdir()
    pipeline = {"inputs": ["x"], "outputs": ["y"], "steps": steps}
    (tmp_path / "all/config.json").write_text(json.dumps({"pipeline": pipeline}))

    def call(model, *flags, rows="1\n2\n", status=1):
        words = "score", model, "-", "--output", name, *flags
        return run(*words, input=rows, cwd=tmp_path, status=status).stderr

    for model, version in ("net", 2), ("all", 3):
        call(model, rows="1\n", status=0)
        begun = (tmp_path / name).read_bytes()
        for flag in "--decimal=comma", "--parameter=outputs=y", "--set=precision=bf16":
            assert f"begun with another {flag.split('=')[0]}" in call(model, "--resume", flag)
        graphs.save(tmp_path, "net", graphs.scale(version + 1), version)
        assert "begun with another model" in call(model, "--resume")
        assert (tmp_path / name).read_bytes() == begun
        shutil.rmtree(tmp_path / "net" / str(version))
        copy = shutil.copytree(tmp_path / model, tmp_path / f"{model}-copy")
        assert "2 scored" in call(copy, "--resume", status=0)
    (tmp_path / f".{name}.inferd").write_text("{")
    assert "is damaged" in call("all", "--resume")
    (tmp_path / f".{name}.inferd").unlink()
    messages = call("all", "--resume", rows="1\n2\n3\n", status=0)
    assert "is missing" in messages and "3 scored" in messages
    assert "begun with another model" in call("net", "--resume")


def test_the_output_is_never_a_source(score, models, tmp_path):
    score("one", "1\n", "--output", "in.csv", status=1)
    assert "would write over" in score.messages and (tmp_path / "in.csv").read_text() == "1\n"
    run("score", models / "one", ".", "--output", "z.jsonl", cwd=tmp_path)
    assert results(lines_of((tmp_path / "z.jsonl").read_text())) == [[1]]
    assert "cannot write" in run("score", DIGITS, SAMPLE, "--output", "/dev/full", status=1).stderr


def start(models, *flags, **options):
    command = [INFERD, "score", models / "one", "-", *flags]
    return subprocess.Popen(command, stdin=subprocess.PIPE, text=True, **options)


def test_a_pipe_is_answered_as_it_comes_and_an_interrupt_loses_nothing(models, tmp_path):
    out = tmp_path / "out.jsonl"
    with start(models, "--output", out, stderr=subprocess.PIPE) as process:
        for count in 1, 2:
            print(f"[{count}]", file=process.stdin, flush=True)
            wait_for(lambda count=count: out.exists() and out.read_text().count("\n") == count)
        process.send_signal(signal.SIGINT)
        _, messages = process.communicate()
    assert process.returncode == 1 and "2 scored" in messages and "--resume" in messages


def test_memory_is_flat_in_the_number_of_rows(models):
    """Sanitizers keep what is freed for a while, so they are told not to."""
    env = {**os.environ, "ASAN_OPTIONS": "quarantine_size_mb=1:max_redzone=16"}
    with start(models, stdout=subprocess.PIPE, env=env) as process:

        def peak_kb_after(count):
            feeder = threading.Thread(target=print, args=["1.5\n" * count], kwargs=FEED)
            feeder.start()
            for _ in range(count):
                assert '"result":[1.5]' in process.stdout.readline()
            feeder.join()
            status = open(f"/proc/{process.pid}/status").read()  # noqa: SIM115
            return int(status.split("VmHWM:")[1].split()[0])

        FEED = {"file": process.stdin, "flush": True}
        early, late = peak_kb_after(20_000), peak_kb_after(60_000)
        process.stdin.close()
    assert late - early < 1500


def test_a_terminal_gets_a_bar(tmp_path):
    ours, theirs = pty.openpty()
    command = [INFERD, "score", DIGITS, SAMPLE, "--output", tmp_path / "out.jsonl"]
    subprocess.run(command, stderr=theirs, check=True)
    assert "[################] 100%" in os.read(ours, 4096).decode()
    os.close(ours), os.close(theirs)
