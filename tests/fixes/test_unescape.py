"""Tests which backslashes our vLLM patch removes from Gemma 4's over-escaped tool-call arguments, and which it keeps.

The patch is gemma4-buffered-tool-args. The cases are model-labelled.
"""

import runpy

import pytest
from fix_trees import PACK

repaired = runpy.run_path(str(PACK / "gemma4-buffered-tool-args" / "unescape.py"))["repaired"]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (r"print(\"hi\")", 'print("hi")'),
        (r"git commit -m \"fix it\"", 'git commit -m "fix it"'),
        (r"{\"a\": \"b\"}", '{"a": "b"}'),
        (r"def f(x):\n    return x", "def f(x):\n    return x"),
        (r"if x:\n    print(\"a\\n\")", 'if x:\n    print("a\\n")'),
        (r"import os\nprint('a')\n", "import os\nprint('a')\n"),
        (r"re.findall(\"\\d+\", s)", r're.findall("\d+", s)'),
        (r"re.findall(r\"\d+\n\", s)", r're.findall(r"\d+\n", s)'),
        (r"open(r\"C:\new\table\")", r'open(r"C:\new\table")'),
        ('x = \\"a\\n\\"\ny = 1', 'x = "a\\n"\ny = 1'),
    ],
)
def test_clear_over_escaping_is_undone(written, meant):
    assert repaired(written) == meant


@pytest.mark.parametrize(
    "text",
    [
        r"\d+\.\d+",
        r"^\s*(\w+)\t(.*)\n",
        r"\"[^\"]*\"",
        r"\"\w+\"",
        r"value=(a|b)\n",
        r"C:\new\table",
        r"c:\temp\report.txt",
        r"copy \"C:\new\table\" .",
        r"\\server\share\new",
        r'print("a\nb")',
        r'print("say \"hi\"")',
        r"print('say \"hi\"')",
        r'echo "a \"b\" c"',
        r"printf 'a\nb'",
        r"first\nsecond",
        r"a 5\" nail",
        r"\frac{a}{b} \neq \theta",
        "ends with \\",
        "null \0 \\n",
        "(" * 5000 + r"\n",
    ],
    ids=lambda text: ascii(text[:30]),
)
def test_backslashes_that_may_be_data_survive(text):
    assert repaired(text) == text


def test_strings_are_repaired_at_any_depth():
    assert repaired({"a": [{"b": r"f(\"x\")"}, 1, None]}) == {"a": [{"b": 'f("x")'}, 1, None]}
