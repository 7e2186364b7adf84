"""Runs the examples of a Markdown page against a live server.

An example is a fenced `bash` or `python` block; a word after the language (```bash no-test) leaves it out. A `json` or
`text` block right after it, with nothing between them, is what it prints. In such a block "..." stands for anything,
an object may leave keys out, and a number need only agree to the digits shown.

    @pytest.mark.parametrize("example", examples("api.md"), ids=str)
    def test_the_manual_is_right(server, example, tmp_path):
        example.check(server.url, tmp_path)
"""

import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
DOCUMENTED_URL = "http://127.0.0.1:8000"

_BLOCK = re.compile(r"^```(?P<info>[^\n]*)\n(?P<body>.*?)^```$", re.MULTILINE | re.DOTALL)
_INTERPRETERS = {"bash": ["bash", "-euo", "pipefail", "-c"], "python": [sys.executable, "-c"]}


@dataclass
class Example:
    place: str
    language: str
    code: str
    output_language: str | None = None
    output: str = ""

    def __str__(self):
        return self.place

    def check(self, url=DOCUMENTED_URL, folder=None):
        """Run it in that folder, compare what it prints with the page, and return that."""
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            [*_INTERPRETERS[self.language], self.code.replace(DOCUMENTED_URL, url)],
            cwd=folder,
            env=os.environ | {"PATH": path, "no_proxy": "127.0.0.1"},
            capture_output=True,
            text=True,
            timeout=600,
        )
        assert done.returncode == 0, f"{self.place} failed:\n{done.stdout}{done.stderr}"
        mismatch = f"{self.place} printed:\n{done.stdout[:2000]}"
        if self.output_language == "json":
            assert _agrees(json.loads(self.output, parse_float=Decimal), json.loads(done.stdout)), mismatch
        elif self.output_language == "text":
            assert _agrees(self.output.strip(), done.stdout.strip()), mismatch
        else:  # curl ends well whatever the status
            assert not done.stdout.startswith('{"error"'), mismatch
        return done.stdout


def examples(page):
    """Those of a page in docs/, or of any page given by its absolute path."""
    path = DOCS / page
    text = path.read_text()
    found, example_end = [], None
    for block in _BLOCK.finditer(text):
        follows_example = example_end is not None and not text[example_end : block.start()].strip()
        example_end = None
        if block["info"] in _INTERPRETERS:
            line = text.count("\n", 0, block.start()) + 1
            found.append(Example(f"{path.name}:{line}", block["info"], block["body"]))
            example_end = block.end()
        elif block["info"] in ("json", "text") and follows_example:
            found[-1].output_language, found[-1].output = block["info"], block["body"]
    assert found, f"{path} has no examples"
    return found


def _agrees(shown, real):
    match shown:
        case "...":
            return True
        case str():
            pattern = ".*".join(map(re.escape, shown.split("...")))
            return isinstance(real, str) and re.fullmatch(pattern, real, re.DOTALL) is not None
        case Decimal():
            return isinstance(real, int | float) and abs(real - float(shown)) <= 10.0 ** shown.as_tuple().exponent
        case dict():
            return isinstance(real, dict) and all(key in real and _agrees(shown[key], real[key]) for key in shown)
        case [*start, "..."]:
            return isinstance(real, list) and _agrees(start, real[: len(start)])
        case list():
            return isinstance(real, list) and len(shown) == len(real) and all(map(_agrees, shown, real))
    return shown == real
