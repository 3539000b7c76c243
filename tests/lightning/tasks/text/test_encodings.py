"""Bytes become the right text, or the run stops and says what settles it."""

import pytest

from co_nystrom_lightning.config.file import read_config_file
from co_nystrom_lightning.data.texts.files import read_text
from co_nystrom_lightning.errors import UsageError
from co_nystrom_lightning.tasks.language.config import LanguageConfig
from co_nystrom_lightning.tasks.language.corpus import read_corpus
from co_nystrom_lightning.tasks.text.config import TextConfig
from co_nystrom_lightning.tasks.text.documents import read_documents

GERMAN = "Die Größe der Tür ändert sich für uns, wenn wir näher kommen.\n" * 20
STRAY = GERMAN.encode() + b"\xe9\n" + GERMAN.encode()


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("text", ["", "é", "café", "Grüße\n", "très bon café", GERMAN])
def test_short_and_long_texts(text, encoding, tmp_path):
    (path := tmp_path / "a.txt").write_bytes(text.encode(encoding))
    assert read_text(path) == text


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_utf_16_without_a_mark(encoding, tmp_path):
    (path := tmp_path / "a.txt").write_bytes(GERMAN.encode(encoding))
    assert read_text(path) == GERMAN


def test_a_stray_byte_stops_a_run(tmp_path):
    for i in range(20):
        (tmp_path / f"{'ab'[i % 2]}_{i}.txt").write_text(f"text {i}")
    (path := tmp_path / "a_0.txt").write_bytes(STRAY)
    with pytest.raises(UsageError, match=r"a_0\.txt.*line 21.*--encoding"):
        read_documents(TextConfig(data=str(tmp_path)))
    with pytest.raises(UsageError, match=r"a_0\.txt.*line 21.*--encoding"):
        read_corpus(LanguageConfig(data=str(path)))
    with pytest.raises(UsageError, match=r"a_0\.txt.*line 21.*save it as UTF-8\.$"):
        read_config_file(path)


@pytest.mark.parametrize("quote", ["it’s", "“it”", "“its”"])
def test_a_stray_byte_among_few_others_beyond_ascii_stops_too(quote, tmp_path):
    text = "The sensor reads the same as it did.\n" * 200 + quote
    (path := tmp_path / "a.txt").write_bytes(text.encode() + b" caf\xe9\n")
    with pytest.raises(UsageError, match=r"line 201.*--encoding"):
        read_text(path)


@pytest.mark.parametrize("text", ["t,m²,±,½\n1,2,3,4\n", "t,Δp,Ω\n1,2,3\n", "½ € °C"])
def test_utf_8_that_is_mostly_symbols(text, tmp_path):
    (path := tmp_path / "a.txt").write_bytes(text.encode())
    assert read_text(path) == text


def test_a_named_encoding(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("кот сидит дома\n".encode("cp1251") * 40)
    assert "кот" in read_corpus(LanguageConfig(data=str(path), encoding="cp1251")).vocabulary


def test_another_code_page_asks_to_be_named(tmp_path):
    (path := tmp_path / "a.txt").write_bytes("кот сидит дома\n".encode("cp1251") * 40)
    with pytest.raises(UsageError, match="--encoding"):
        read_text(path)
