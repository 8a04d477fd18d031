"""Protobuf's text format, as people write it. tests/clients compares it with protobuf's own."""

import pytest
from harness import run
from peers import TRITON, save

PLAIN = """# A comment
max_batch_size: 16
version_policy {
  specific { versions: [1, 2] }
}
parameters { key: "note" value { string_value: "caf\u00e9 #1 'a'" } }
"""

SPELLINGS = {
    "windows": "\ufeff" + PLAIN.replace("\n", "\r\n"),
    "old_mac": PLAIN.replace("\n", "\r"),
    "no_colons": PLAIN.replace(":", ""),
    "colons": PLAIN.replace(" {", ": {"),
    "angles": PLAIN.replace("{", "<").replace("}", ">"),
    "separators": PLAIN.replace("16", "0x10;").replace("}", "},").replace("2]", "02,]"),
    "repeated": PLAIN.replace("[1, 2]", "1 versions: [] versions: [2]"),
    "strings": PLAIN.replace(
        "\"caf\u00e9 #1 'a'\"", "'c\\x61\\146' # c\n \"\\u00e9 #1\" ' \\'a\\''"
    ),
    "map": 'parameters [{ key: "note" }]' + PLAIN,
}


def test_every_spelling_means_the_same(serve, tmp_path):
    for name, text in {"plain": PLAIN, **SPELLINGS}.items():
        save(tmp_path, name, text, versions=(1, 2, 3))
    server = serve(None, *TRITON, f"--model-repository={tmp_path}")
    plain = server.get("/v2/models/plain/config").json()
    assert plain["max_batch_size"] == 16
    assert plain["version_policy"] == {"specific": {"versions": [1, 2]}}
    assert plain["parameters"] == {"note": {"string_value": "caf\u00e9 #1 'a'"}}
    for name in SPELLINGS:
        assert server.get(f"/v2/models/{name}/config").json() == plain | {"name": name}


FAULTS = [
    ("name: net", "name: expected a string in quotes, but got net"),
    ("name: \u201cnet\u201d", "such as a curly quote"),
    ('name: "net\n"', 'a string has no closing " on its line'),
    ('name: "C:\\models"', "a backslash is written \\\\"),
    ('name: "\\xff"', "name: the string is not UTF-8"),
    ("// a comment", "a comment starts with #"),
    ('name: "a" name: "b"', "name: it is given twice"),
    ("version_policy { all {} latest {} }", "version_policy.latest: it cannot stand beside all"),
    ("max_batch_size: 4.0", "max_batch_size: expected an integer of 32 bits, but got 4.0"),
    ("max_batch_size: 2147483648", "expected an integer of 32 bits"),
    ("max_batch_size = 4", "but got ="),
    ("input { data_type: TYPE_FLOAT32 }", "input[0].data_type: expected a name such as TYPE_"),
    ("input { dims: [1 2] }", "input[0].dims: expected a comma or ], but got 2"),
    ("input {} input { nme: 1 }", "input[1].nme: unknown key; the nearest is name"),
    ("}", "expected a key, but got }"),
    ("runtime " + "{ a " * 10000, "blocks lie more than 32 deep"),
]


def test_a_fault_is_named_with_its_line(serve, tmp_path):
    for index, (text, _) in enumerate(FAULTS):
        save(tmp_path, f"m{index}", "# One\r\n\r\n" + text)
    server = serve(None, *TRITON, f"--model-repository={tmp_path}", "--exit-on-error=false")
    for index, (_, words) in enumerate(FAULTS):
        error = server.get(f"/v2/models/m{index}").error
        assert f"{tmp_path}/m{index}/config.pbtxt:3: " in error and words in error


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le"])
def test_utf16_is_refused_by_name(tmp_path, encoding):
    folder = save(tmp_path, "net", "", versions=(1, 2, 3))
    (folder / "config.pbtxt").write_text(PLAIN, encoding)
    assert "save it as UTF-8" in run("inspect", folder).stdout
