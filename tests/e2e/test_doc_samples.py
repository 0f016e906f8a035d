"""Every C++ sample in the documentation compiles. One that starts with #include is a whole file; any other is a
fragment of a main() that has declared `app`."""

import re
import subprocess

import pytest

from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PREAMBLE = """
#include <map>
#include <headroom/headroom.hpp>
#include <headroom/json.hpp>
using headroom::Request;
using headroom::Response;
"""


def find_samples():
    """Each is marked with its place, so that the compiler's messages point into the page."""
    for page in filter(lambda path: path.exists(), PAGES):
        text = page.read_text()
        for block in re.finditer(r"^```(?:cpp|c\+\+)\n(.*?)^```", text, re.M | re.S):
            line = text.count("\n", 0, block.start(1)) + 1
            yield f"{page.name}:{line}", f'#line {line} "{page}"\n{block[1]}', "#include" in block[1]


def find_programs():
    samples = list(find_samples())
    fragments = [code for _, code, is_whole in samples if not is_whole]
    assert fragments
    functions = (f"void sample{index}(headroom::App& app) {{\n{code}}}\n" for index, code in enumerate(fragments))
    yield pytest.param(PREAMBLE + "".join(functions), id="fragments")
    yield from (pytest.param(code, id=place) for place, code, is_whole in samples if is_whole)


def compile_source(source, *flags):
    command = ["c++", "-std=c++20", "-Wall", "-Werror", f"-I{ROOT}/server/api", *flags, "-xc++", "-"]
    result = subprocess.run(command, input=source, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("source", find_programs())
def test_the_sample_compiles(source):
    compile_source(source, "-fsyntax-only")


def test_the_public_headers_include_no_boost_and_only_one_includes_all_of_json():
    headers = sorted(path.name for path in (ROOT / "server/api/headroom").iterdir())
    assert "json.hpp" in headers
    for header in headers:
        included = compile_source(f"#include <headroom/{header}>", "-M")
        assert "boost" not in included
        assert ("nlohmann/json.hpp" in included) == (header == "json.hpp")
