"""Tables, class folders and ListOps, as labelled documents."""

import csv
import json
import statistics

import pytest

from co_nystrom_lightning import UsageError
from co_nystrom_lightning.tasks.text.config import TextConfig
from co_nystrom_lightning.tasks.text.documents import read_documents
from co_nystrom_lightning.tasks.text.listops import expressions
from co_nystrom_lightning.tasks.text.table import read_rows


def pairs(path, text=(), target=None, said=None):
    rows = read_rows(path, text, target, [] if said is None else said)
    return [(row.text, row.label) for row in rows]


def contents(splits):
    parts = splits.train, splits.validation, splits.test
    return [[(one.content, splits.classes[one.label]) for one in part] for part in parts]


@pytest.mark.parametrize("delimiter", ",\t;|")
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_quoted_cells_keep_what_they_hold(tmp_path, notes, write_table, delimiter, encoding):
    path = write_table(tmp_path / "t.csv", notes, delimiter=delimiter, encoding=encoding)
    assert pairs(path) == notes


@pytest.mark.parametrize("header", [None, ("v1", "v2"), (" Label", "Text ")])
def test_of_two_columns_the_longer_is_the_text(tmp_path, notes, write_table, header):
    assert pairs(write_table(tmp_path / "t.csv", [row[::-1] for row in notes], header)) == notes


def test_flags_name_the_columns(tmp_path, write_table):
    rows = [(1, "Leak", "It drips.", "a"), (2, "Noise", "It hums.", "b")]
    path = write_table(tmp_path / "t.csv", rows, ("id", "title", "story", "team"))
    assert pairs(path, ["title", "Story"], "team")[1] == ("Noise\nIt hums.", "b")
    with pytest.raises(UsageError, match=r"t.csv: name the column .* id, title, story, team"):
        pairs(path)
    with pytest.raises(UsageError, match="--target: There is no column 'tean'"):
        pairs(path, ["story"], "tean")


def test_bare_quotes_between_tabs_swallow_no_rows(tmp_path):
    path = tmp_path / "t.tsv"
    path.write_text('sentence\tlabel\n"it opens\t0\nplain\t1\nit closes"\t0\n')
    assert pairs(path) == [('"it opens', "0"), ("plain", "1"), ('it closes"', "0")]


def test_an_open_quote_is_refused_with_its_line(tmp_path):
    path = tmp_path / "t.csv"
    path.write_text('text,label\nfirst,a\n"second,b\nthird,a\n')
    with pytest.raises(UsageError, match=r"t\.csv: the row on line 3 has a stray quote"):
        pairs(path)


def test_bad_rows_are_named_and_skipped(tmp_path):
    path, said = tmp_path / "t.csv", []
    path.write_text("Export of May,\n\ntext,label\none,a\nno label,\nwell, two,b\nthree,b\n")
    assert pairs(path, said=said) == [("one", "a"), ("three", "b")]
    assert said[1].startswith(f"Skipped line 5 of {path}: no text or no label")
    assert said[2].startswith(f"Skipped line 6 of {path}: too many cells")


def test_a_cell_may_be_a_whole_book(tmp_path, write_table):
    rows, limit = [("word,\n" * 30_000 + "end", "a"), ("short", "b")], csv.field_size_limit()
    assert pairs(write_table(tmp_path / "t.csv", rows)) == rows
    assert csv.field_size_limit() == limit


def test_folders_and_a_table_give_the_same_splits(tmp_path, notes, write_table):
    for number, (text, label) in enumerate(notes):
        (tmp_path / "files" / label).mkdir(parents=True, exist_ok=True)
        (tmp_path / "files" / label / f"{number}.txt").write_bytes(text.encode())
    (empty := tmp_path / "files" / "fine" / "empty.txt").touch()
    table = write_table(tmp_path / "t.csv", notes[::-1])
    files, rows = (read_documents(TextConfig(data=str(x))) for x in (tmp_path / "files", table))
    assert contents(files) == contents(rows)
    assert list(map(len, contents(rows))) == [96, 12, 12]
    assert f"Skipped {empty}: it is empty." in files.notes


def test_a_folder_of_tables_keeps_its_test_split(tmp_path, notes, write_table):
    write_table(tmp_path / "train.csv", notes[20:])
    write_table(tmp_path / "test.csv", notes[:20])
    train, validation, test = contents(read_documents(TextConfig(data=str(tmp_path))))
    assert sorted(test) == sorted(notes[:20])
    assert sorted(train + validation) == sorted(notes[20:])


def test_spellings_of_a_label_are_one_class(tmp_path, write_table):
    path = write_table(tmp_path / "t.csv", list(enumerate(["Spam", "1", "spam ", "1.0"] * 3)))
    assert read_documents(TextConfig(data=str(path))).classes == ["1", "Spam"]


def value(tokens):
    """By a stack, from the text alone."""
    rules = {"[MIN": min, "[MAX": max, "[MED": statistics.median, "[SM": lambda x: sum(x) % 10}
    stack = [[]]
    for token in tokens:
        if token in rules:
            stack.append([rules[token]])
        elif token == "]":
            rule, *arguments = stack.pop()
            assert 2 <= len(arguments) <= 10
            stack[-1].append(int(rule(arguments)))
        else:
            stack[-1].append(int(token))
    ((result,),) = stack
    return result


@pytest.mark.parametrize(("count", "longest"), [(200, 16), (50, 512), (2, 8192)])
def test_listops_labels_are_the_values(count, longest):
    generated = expressions(count, longest)
    assert len(generated) == count
    for text, label in generated.items():
        assert longest / 4 <= len(text.split()) <= longest
        assert value(text.split()) == label


def test_listops_is_the_same_for_every_seed_and_no_test_is_trained_on():
    one, other = (read_documents(TextConfig(documents=500, window=16, seed=s)) for s in (0, 1))
    train, _, test = contents(one)
    assert contents(other) == contents(one)
    assert len(test) == 50
    assert not set(train) & set(test)


def test_json_lines_give_the_splits_of_the_same_table(notes, write_table, tmp_path):
    lines = (json.dumps({"id": i, "text": x, "label": y}) for i, (x, y) in enumerate(notes))
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    paths = tmp_path / "a.jsonl", write_table(tmp_path / "a.csv", notes)
    first, second = (read_documents(TextConfig(data=str(path))) for path in paths)
    assert first.digest == second.digest


def test_json_lines_with_gaps_and_faults(tmp_path):
    path, said = tmp_path / "a.jsonl", []
    text = '{"text": "e\\u0301 \\ud83d", "label": 0}\n\n{"label": 1, "text": "b"}\n{"text": "c"}\n'
    path.write_text(text)
    assert read_rows(path, [], None, said) == [(1, "é ?", "0"), (3, "b", "1")]
    assert "line 4" in said[-1]
    for content, message in [(text + '{"text": "d', "line 5"), ("[{}]", "line 1"), ("", "empty")]:
        path.write_text(content)
        with pytest.raises(UsageError, match=rf"a\.jsonl.*{message}"):
            read_rows(path, [], None, said)


def test_row_numbers_are_not_taken_for_the_text(write_table, tmp_path):
    path = write_table(tmp_path / "a.csv", enumerate("abab", 100), header=("id", "label"))
    with pytest.raises(UsageError, match="name the column of text"):
        pairs(path)
    assert pairs(path, ["id"])[0] == ("100", "a")
