"""What `grade` finds in zips, folders and scripts, and whose it takes each file to be."""

import ast
import stat
import struct
import time
import tracemalloc
import zipfile
from pathlib import Path

import jupytext
import pytest
from handed_in import code_of, colab_script, notebook, zipped, zipped_with_raw_names
from lessons import ROOT, SOURCES, solved

from ffn_tutorial._cli import main
from ffn_tutorial._cli.grade import archives
from ffn_tutorial._cli.grade.recognition import OtherLesson, recognise
from ffn_tutorial._cli.grade.scripts import statements
from ffn_tutorial._cli.grade.students import find_students
from ffn_tutorial._cli.grade.submissions import find_submissions

WORK = notebook("def vector_add(x, y): ...")


@pytest.fixture
def find(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def find(files, *paths):
        for name, content in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_bytes(content)
        return find_submissions([Path(path) for path in paths or files], lambda path: False)

    return find


def patched(content, offset, layout, value):
    """With one field of its first entry in the index changed."""
    content = bytearray(content)
    struct.pack_into(layout, content, content.index(b"PK\x01\x02") + offset, value)
    return bytes(content)


def link():
    entry = zipfile.ZipInfo("a.ipynb")
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return zipped({entry: "elsewhere"})


ONE = zipped({"a.ipynb": WORK})
BAD = {
    "climbs": (zipped({"a/../../b.ipynb": WORK}), "points outside its folder"),
    "climbs on Windows": (zipped({"..\\b.ipynb": WORK}), "points outside its folder"),
    "absolute": (zipped({"/nowhere/b.ipynb": WORK}), "points outside its folder"),
    "drive": (zipped({"C:\\b.ipynb": WORK}), "points outside its folder"),
    "link": (link(), "is a link"),
    "encrypted": (patched(ONE, 8, "<H", 1), "encrypted"),
    "large": (patched(ONE, 24, "<I", 2**31), "MiB"),
    "understated": (patched(ONE, 24, "<I", 10), "corrupt"),
    "misplaced": (patched(ONE, 42, "<I", 5), "corrupt"),
    "cut short": (ONE[:-30], "corrupt"),
    "bzip2": (zipped({"a.ipynb": WORK}, zipfile.ZIP_BZIP2), "Deflate"),
    "deep": (zipped({"a/" * 21 + "b.ipynb": WORK}), "limit is 20 folders"),
    "empty": (zipped({}), "holds no notebook"),
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_zip_stops_the_command_but_not_a_class_that_holds_it(find, tmp_path, capsys, kind):
    content, words = BAD[kind]
    bad, good = find({"class.zip": zipped({"ann.zip": content, "bob.zip": ONE})})
    assert (bad.parts, good.parts) == (("ann.zip",), ("bob.zip", "a.ipynb"))
    assert words in bad.problem and good.cells and not good.problem
    Path("class.zip").write_bytes(content)
    assert main(["grade", "class.zip"]) == 1
    assert words in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["class.zip"]


def test_any_damage_to_a_zip_is_a_refusal_or_harmless(find):
    for position in range(len(ONE)):
        for value in (0, 0x80, 0xFF):
            damaged = ONE[:position] + bytes([value]) + ONE[position + 1 :]
            first, good = find({"class.zip": zipped({"a.zip": damaged, "b.ipynb": WORK})})
            assert good.cells and (first.problem or first.cells == good.cells)


def test_an_understated_size_is_not_unpacked(find):
    bomb = patched(zipped({"a.ipynb": bytes(2**26)}), 24, "<I", 1000)
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match="corrupt"):
            find({"class.zip": bomb})
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_a_million_entries_are_refused_without_being_listed(find):
    start, end = ONE.index(b"PK\x01\x02"), ONE.index(b"PK\x05\x06")
    index = ONE[start:end] * 10**6
    ending = ONE[end : end + 12] + struct.pack("<I", len(index)) + ONE[end + 16 :]
    began = time.process_time()
    with pytest.raises(ValueError, match="limit of 20,000 entries"):
        find({"class.zip": ONE[:start] + index + ending})
    assert time.process_time() - began < 2


def test_the_limits_count_what_is_inside_inner_zips(find, monkeypatch):
    half = zipped({f"{n}.txt": "" for n in range(600)})
    bad, good = find(
        {"class.zip": zipped({"a.zip": zipped({"1.zip": half, "2.zip": half}), "b": WORK})}
    )
    assert "limit of 1,000 entries" in bad.problem and good.cells
    monkeypatch.setattr(archives, "OUTER_LIMITS", (2**30, 1100))
    with pytest.raises(ValueError, match=r"class\.zip was refused.*1,100 entries"):
        find({"class.zip": zipped({"a.zip": half, "b.zip": half})})


def test_zips_go_three_deep(find):
    inner = zipped({"3.zip": ONE, "deeper.zip": zipped({"4.zip": ONE})})
    good, bad = find({"class.zip": zipped({"2.zip": inner})})
    assert str(good.path) == "class.zip/2.zip/3.zip/a.ipynb" and good.cells
    assert "limit is 3 zips" in bad.problem


@pytest.mark.parametrize(
    "pack",
    [zipped, zipped_with_raw_names, lambda files: zipped_with_raw_names(files, "cp437", "NFC")],
    ids=["flagged", "macOS", "Windows"],
)
def test_accents_survive(find, pack):
    (student,) = find_students(find({"class.zip": pack({"Zoë Müller.ipynb": WORK})}))
    assert student.name == "Zoë Müller"


@pytest.mark.parametrize(
    ("path", "name", "number", "late"),
    [
        ("doejo_123_4567_01_vector_add.ipynb", "doejo", "123", False),
        ("doejo_LATE_123_4567_01_vector_add-1.ipynb", "doejo", "123", True),
        ("doe--jo_late_123_4567_Copy of 1_2_3.ipynb", "doe--jo", "123", True),
        ("núñezzoë_9_10_work.py", "núñezzoë", "9", False),
        ("team2_123_4567_a.ipynb", "team2", "123", False),
        ("doejo_123_text.html", "doejo", "123", False),
        ("doejo_LATE_123_link.html", "doejo", "123", True),
        ("doejo_123_4567_marks.csv", "doejo", "123", False),
        ("doejo123_question_88_4567_a.ipynb", "doejo", "123", False),
        ("anon_Ab3dE_4567_a.ipynb", "anon_Ab3dE", "Ab3dE", False),
        ("LATE_anon_12345_4567_1_a.ipynb", "anon_12345", "12345", True),
        ("doejo_123_4567_work/otherone_1_2_a.ipynb", "doejo", "123", False),
        ("Jo O'Doe_77_assignsubmission_file_/a.ipynb", "Jo O'Doe", "77", False),
        ("Jo Doe_77_assignsubmission_file/week/lab_1_2_a.ipynb", "Jo Doe", "77", False),
        ("Jo Doe_77_assignsubmission_file_1_2_a.ipynb", "Jo Doe", "77", False),
        ("Jo Doe_77_assignsubmission_onlinetext_/onlinetext.html", "Jo Doe", "77", False),
        ("Participant_77_assignsubmission_file/a.ipynb", "Participant", "77", False),
        ("Default group_assignsubmission_file/a.ipynb", "Default group", "", False),
        ("section/Jo Doe_77_assignsubmission_file/a.ipynb", "Jo Doe", "77", False),
        ("jo_2031_01_vector_add.ipynb", "jo_2031_01_vector_add", "", False),
        ("J. Doe/work/a.ipynb", "J. Doe", "", False),
        ("jo/marks.csv", "jo", "", False),
    ],
)
def test_whose_a_file_is(find, path, name, number, late):
    files = {path: WORK, "zzz.ipynb": WORK, "__MACOSX/._zzz_1_2_a.ipynb": b""}
    on_disk = {f"cs_101_2031_autumn/{name}": content for name, content in files.items()}
    for found in find({"class.zip": zipped(files)}), find(on_disk, "cs_101_2031_autumn"):
        students = [(s.name, s.id, s.late) for s in find_students(found)]
        assert students == [(name, number, late), ("zzz", "", False)]


@pytest.mark.parametrize(
    ("files", "paths", "expected"),
    [
        (["c/week/ann/a.ipynb", "c/week/bob/a.ipynb", "c/week/bob/b.py"], "c", ["ann", "bob"]),
        (["c/week/ann.ipynb", "c/week/ann.py", "c/week/bob.ipynb"], "c", ["ann", "bob"]),
        (["c/ann/01_vector_add.ipynb", "c/ann/05_rmsnorm.ipynb"], "c", ["ann"]),
        (["ann/01_vector_add.ipynb", "bob/01_vector_add.ipynb"], "ann bob", ["ann", "bob"]),
        (["one/jo.ipynb", "two/jo.ipynb", "two/al.ipynb"], "one two", ["al", "jo", "jo"]),
        (["c/01_vector_add.ipynb"], "c", ["01_vector_add"]),
        (["ann.zip", "bob.zip"], "ann.zip bob.zip", ["ann", "bob"]),
        (["c/ann.zip", "c/bob.zip"], "c", ["ann", "bob"]),
        (["jo_1_2_a.zip"], "jo_1_2_a.zip", ["jo"]),
        (["c/jo_1_2_a.ipynb", "c/jo_3_4_a.ipynb", "d/jo_1_5_a-1.ipynb"], "c d", ["jo", "jo"]),
    ],
)
def test_who_is_in_a_class(find, files, paths, expected):
    found = find({name: ONE if name.endswith(".zip") else WORK for name in files}, *paths.split())
    students = find_students(found)
    assert [student.name for student in students] == expected
    assert sum(len(student.files) for student in students) == len(files)


def test_an_empty_folder_is_a_student(find, tmp_path):
    (tmp_path / "class" / "ann").mkdir(parents=True)
    for found in (
        find({"class/bob/a.ipynb": WORK, "class/cy/a.ipynb": WORK}, "class"),
        find({"class.zip": zipped({"ann/": "", "bob/": "", "bob/a": WORK, "cy/a": WORK})}),
    ):
        assert [student.name for student in find_students(found)] == ["ann", "bob", "cy"]


def parsed(cells):
    return [ast.dump(node) for cell in cells for node in ast.parse(cell).body]


@pytest.mark.parametrize("number", SOURCES)
def test_a_script_has_the_statements_of_its_notebook(number):
    lesson = solved(number)
    expected = parsed(code_of(lesson))
    for script in colab_script(lesson), jupytext.writes(lesson, "py:percent"):
        cells = [text for _, text in statements(script)]
        assert parsed(cells) == expected
        assert max(len(ast.parse(cell).body) for cell in cells) == 1


@pytest.mark.parametrize(
    "accident",
    [
        "def oops(:",
        "x = [1, (2,",
        "x = 1)",
        "print('unclosed)",
        'def f():\n    """unclosed',
        "!echo it's (odd",
        "# %pip install x\n# !ls",
        '"""A \\underbrace, a \\N and a "quote""""',
        '"""## Hint\n```python\ndef kept(): wrong\n```\n\n"""',
        "@broken(\ndef f(): pass",
    ],
)
def test_an_accident_in_a_script_costs_no_other_statement(accident):
    kept = "@jit\ndef kept(\na,\n):\n    '''One\ntwo'''\n# why\n    return 1 \\\n+ 2\n\n"
    script = f'first = 1\n{accident}\n\n"""## Next\n\nWords (\n"""\n\n{kept}last = 2'
    found = [text for _, text in statements(script)]
    assert parsed(found[:1]) == parsed(["first = 1"]) and found[-2:] == [kept, "last = 2\n"]
    assert sum("def kept" in text for text in found) == 1


@pytest.mark.parametrize("piece", ['\\"', "\\'", '\\"""\n', "(", "\n"])
def test_a_long_broken_script_is_read_quickly(piece):
    began = time.process_time()
    found = list(statements(f'x = "{piece * 50_000}\ndef kept(): ...'))
    assert found[-1][1] == "def kept(): ...\n" and time.process_time() - began < 2


def test_a_timed_cell_that_colab_commented_out_is_brought_back():
    script = "# Commented out IPython magic\n# %%time\n# def f():\n# \n#     return 1\n\n# g = 1\n"
    assert list(statements(script))[-1] == (3, "def f():\n\n    return 1\n\n# g = 1\n\n")


def test_a_script_that_is_not_text_or_is_endless(find):
    binary, long = find({"a.py": "x = 1".encode("utf-16"), "b.py": b"x = 1\n" * 5001})
    assert "not text in UTF-8" in binary.problem and "5,000" in long.problem


def test_a_cell_of_an_unknown_type_is_not_skipped(find):
    (file,) = find({"a.ipynb": WORK.replace(b'"code"', b'"Code"')})
    assert "unknown type 'Code'" in file.problem


def test_no_lesson_passes_for_another():
    released = sorted(ROOT.glob("tests/released/*/solved/*.ipynb"))
    editions = [(path.name[:2], jupytext.read(path)) for path in released]
    for number, lesson in [*editions, *((number, solved(number)) for number in SOURCES)]:
        assert recognise(code_of(lesson), wanted=number) == recognise(code_of(lesson))
        for other in SOURCES.keys() - {number}:
            with pytest.raises(OtherLesson, match=f"is lesson {number}, and not lesson {other}"):
                recognise(code_of(lesson), wanted=other)


def test_a_lesson_is_marked_though_a_longer_one_is_in_the_same_notebook():
    assert recognise(code_of(solved("17")) + code_of(solved("01")), wanted="01")[0] == "01"
