import os

import pytest

from tercet.server.cli.failure import CommandError
from tercet.server.cli.files import TextFile, written_whole

TEXTS = ["Tea 🫖", "a\u2028b\x0cc", "1,5"]
CLEAN = {
    "texts.txt": "".join(f"{text}\n" for text in TEXTS),
    "texts.jsonl": '{"text": "Tea \\ud83e\\uded6"}\n{"id": 2, "text": "a\u2028b\\fc"}\n{"text": "1,5"}\n',
}
AS_SAVED = {
    "clean": lambda text: text,
    "byte-order mark": lambda text: "\ufeff" + text,
    "CRLF": lambda text: text.replace("\n", "\r\n"),
    "CR": lambda text: text.replace("\n", "\r"),
    "blank lines": lambda text: "\n" + text.replace("\n", "\n \t\n\n"),
    "outer spaces": lambda text: text.replace("\n", " \t\n "),
    "no last line feed": lambda text: text.removesuffix("\n"),
}


@pytest.fixture
def saved(tmp_path):
    def save(name, content):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return save


@pytest.mark.parametrize("name", CLEAN)
@pytest.mark.parametrize("way", AS_SAVED)
def test_a_file_as_people_save_it_gives_the_clean_files_texts(saved, name, way):
    texts = TextFile(saved(name, AS_SAVED[way](CLEAN[name])), None)
    assert ([line.text for line in texts], texts.count) == (TEXTS, len(TEXTS))


def test_a_line_without_a_text_keeps_its_place_and_its_number(saved):
    content = '{"body": "a"}\n\n{"body": \n{"text": "b"}\n{"body": 3}\n["c"]\n// a\n{"body": "", "x": NaN}\n'
    lines = list(TextFile(saved("texts.jsonl", content), "body"))
    assert [line.number for line in lines if line.fault] == [3, 4, 5, 6, 7]
    assert [(line.number, line.text) for line in lines if not line.fault] == [(1, "a"), (8, "")]


@pytest.mark.parametrize(
    ("name", "content", "field", "cause"),
    [
        ("texts.txt", "tea\nthé\n".encode("cp1252"), None, "Line 2 .* UTF-8"),
        ("texts.txt", "tea\n".encode("utf-16"), None, "Line 1 .* UTF-8"),
        ("texts.txt", "tea\n".encode("utf-16-le"), None, "Line 1 .* UTF-8"),
        ("texts.txt", "\n \n", None, "no text"),
        ("texts.txt", "tea\n", "body", "--field"),
        ("texts.csv", "id,text\n1,tea\n", None, ".jsonl"),
        ("texts.jsonl", '{"body": "tea"}\n', None, "Line 1: .*'text'.*--field"),
    ],
)
def test_a_wrong_file_is_refused_before_any_work(saved, name, content, field, cause):
    with pytest.raises(CommandError, match=cause):
        TextFile(saved(name, content), field)


def test_a_pipe_is_neither_read_nor_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe.txt")
    with pytest.raises(CommandError, match="not a file"):
        TextFile(pipe, None)
    with pytest.raises(CommandError, match="must name a file"), written_whole(pipe):
        pass


def test_a_file_that_changes_between_its_passes_is_noticed(saved):
    texts = TextFile(saved("texts.txt", "a\nb\n"), None)
    saved("texts.txt", "a\n")
    with pytest.raises(CommandError, match="changed"):
        list(texts)


def test_the_output_appears_only_when_it_is_whole(saved, tmp_path):
    output = saved("out.txt", "old")
    with pytest.raises(KeyboardInterrupt), written_whole(output) as file:
        file.write(b"half")
        raise KeyboardInterrupt
    with written_whole(output) as file:
        file.write(b"new")
        file.flush()
        assert output.read_text() == "old"
    assert (output.read_text(), list(tmp_path.iterdir())) == ("new", [output])


def test_the_input_is_never_overwritten(saved, tmp_path):
    source = saved("texts.txt", "tea\n")
    (link := tmp_path / "link.txt").symlink_to(source)
    with pytest.raises(CommandError, match="overwrite"), written_whole(link, source):
        pass


def test_an_output_in_no_folder_is_named(tmp_path):
    with pytest.raises(CommandError, match=r"out\.npy cannot be written"), written_whole(tmp_path / "absent/out.npy"):
        pass
