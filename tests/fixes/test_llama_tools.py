"""Tests our Llama 4 tool parser inside vLLM's real parser, and our chat template in transformers' real renderer."""

import pytest
from fix_trees import PACK
from selftest.replies import Reply, llama

pytestmark = [pytest.mark.upstream, pytest.mark.usefixtures("fixed_engine")]

PROPERTIES = {
    "path": {"type": "string"},
    "from": {"type": "integer"},
    "all": {"type": "boolean"},
    "lines": {"type": "array", "items": {"type": "number"}},
    "extra": {},
}
TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": {"type": "object", "properties": PROPERTIES}}}
    for name in ("read", "read-all", "getTime", "write")
]
READ = ("read", {"path": "a"})


def read_every_way(text, tools=TOOLS):
    whole = Reply.whole(llama(), text, tools=tools)
    assert [Reply.streamed(llama(), text, size, tools=tools) for size in (1, 2, 7, 1000)] == [whole] * 4
    return whole


@pytest.mark.parametrize(
    ("text", "content", "calls"),
    [
        ('<function=read>{"path": "a"}</function>', "", [READ]),
        ('<function=read{"path": "a"}', "", [READ]),
        ("<function=getTime></function>\n<function=read>{'path': 'a'}</function>\n", "", [("getTime", {}), READ]),
        ('Sure. [read(path="a"), read-all()] Done.', "Sure.  Done.", [READ, ("read-all", {})]),
        ("<|python_start|>read('a'); getTime()<|python_end|>", "", [READ, ("getTime", {})]),
        ("I will look.\nread(path='a')\n", "I will look.\n", [READ]),
        ('{"name": "read", "parameters": {"path": "a"}}', "", [READ]),
        ('[{"type": "function", "function": {"name": "read", "arguments": "{\\"path\\": \\"a\\"}"}}]', "", [READ]),
        ('[write(path="""a")]\n\'b""", from=1)]', "", [("write", {"path": "a\")]\n'b", "from": 1})]),
        (
            '[write(path="e\n", extra={"a": (true, None)})]',
            "",
            [("write", {"path": "e\n", "extra": {"a": [True, None]}})],
        ),
        (
            '[write(path=7, from="7", all="true", lines=["1.5"], extra="7")]',
            "",
            [("write", {"path": "7", "from": 7, "all": True, "lines": [1.5], "extra": "7"})],
        ),
        ('[write(from="many", path=None)]', "", [("write", {"from": "many", "path": None})]),
    ],
)
def test_each_form_of_call_is_read_and_typed(text, content, calls):
    assert read_every_way(text) == Reply("", content, calls)


STRING, NULL = {"type": "string"}, {"type": "null"}


@pytest.mark.parametrize(
    ("schema", "written", "expected"),
    [
        ({"type": ["string", "null"]}, "7", "7"),
        ({"type": ["string", "null"]}, "None", None),
        ({"anyOf": [STRING, NULL]}, "1.5", "1.5"),
        ({"anyOf": [STRING, NULL]}, "None", None),
        ({"oneOf": [{"anyOf": [STRING]}, NULL]}, "7", "7"),
        ({"enum": ["7", None]}, "7", "7"),
        ({"type": "array", "items": {"type": ["string", "null"]}}, "[7, None]", ["7", None]),
        ({"type": ["string", "integer"]}, "7", 7),
        ({"anyOf": [STRING, {"type": "integer"}]}, "7", 7),
        ({"enum": ["all", 7]}, "7", 7),
        ({"anyOf": [STRING, {}]}, "7", 7),
        ({"anyOf": [{"$ref": "#/$defs/Range"}, NULL]}, "{'from': 7}", {"from": 7}),
        ({"anyOf": []}, "7", 7),
        (NULL, "7", 7),
    ],
)
def test_a_value_becomes_a_string_only_where_the_schema_allows_nothing_else_but_null(schema, written, expected):
    parameters = {"type": "object", "properties": {"path": schema}}
    tools = [{"type": "function", "function": {"name": "read", "parameters": parameters}}]
    assert read_every_way(f"[read(path={written})]", tools).calls == [("read", {"path": expected})]


@pytest.mark.parametrize(
    "text",
    [
        "Use read(path='a') for that.",
        "getTime() gives the time.",
        "Write `[read(path='a')]`, or\n```\nread(path='a')\n```",
        "[unknown(path='a')] [1, 2] </function> {",
        "[read(path=__import__('os').getcwd())]",
        "[read(path=getTime())]",
        "[read(path='a'), unknown()]",
        "[read(from=NaN)]",
        '{"name": "Ada", "parameters": {}}',
        '{"name": "read", "description": "Reads.", "parameters": {}}',
        '<function=read>{"path": "cut sho',
        "It ends with rea",
    ],
)
def test_what_is_no_call_reaches_the_client_unchanged(text):
    assert read_every_way(text) == Reply("", text, [])


def test_prose_is_streamed_at_once_and_a_call_whole():
    parser, request = llama().parser(tools=TOOLS)
    pieces = ["Let me", " see. [re", "ad(path=", "'a')]"]
    first, second, third, fourth = (parser.parse_delta(piece, [0], request, [0], finished=False) for piece in pieces)
    assert (first.content, second.content, third) == ("Let me", " see. ", None)
    assert Reply.of_deltas([fourth]).calls == [READ]


@pytest.mark.parametrize(
    ("policy", "kept"), [("all", [3, 3, 3]), ("independent", [2, 2, 1]), ("reads", [2, 1, 1]), ("first", [1, 1, 1])]
)
def test_the_policy_keeps_the_leading_calls_that_it_allows(monkeypatch, policy, kept):
    monkeypatch.setenv("LLAMA4_TOOL_CALL_POLICY", policy)
    texts = ["[read(), getTime(), write()]", "[write(), write(), read()]", "[read(), write(), read()]"]
    assert [len(read_every_way(text).calls) for text in texts] == kept


def test_an_unknown_policy_is_named(monkeypatch):
    dialect = llama()
    monkeypatch.setenv("LLAMA4_TOOL_CALL_POLICY", "some")
    with pytest.raises(ValueError, match=r"'some'\. Use one of all, independent"):
        dialect.parser()


def rendered(messages, **options):
    template = (PACK / "llama4-tools-lenient/llama4-tools.jinja").read_text()
    return llama().tokenizer.apply_chat_template(
        messages, chat_template=template, tokenize=False, add_generation_prompt=True, **options
    )


def test_a_chat_without_tools_has_llamas_plain_format():
    parts = [{"type": "image"}, {"type": "text", "text": "What?"}]
    assert rendered([{"role": "system", "content": "Be brief."}, {"role": "user", "content": parts}]) == (
        "<|header_start|>system<|header_end|>\n\nBe brief.<|eot|>"
        "<|header_start|>user<|header_end|>\n\n<|image|>What?<|eot|>"
        "<|header_start|>assistant<|header_end|>\n\n"
    )


@pytest.mark.parametrize("fmt", ["tag", "pythonic", "json"])
def test_earlier_calls_are_written_so_that_the_parser_reads_them_back(fmt):
    calls = [("write", {"path": 'a "b"\n\\e<', "all": False, "extra": {"items": [None, 1.5, {}]}}), ("getTime", {})]
    messages = [
        {"role": "user", "content": "Go"},
        {"role": "assistant", "tool_calls": [{"function": {"name": name, "arguments": each}} for name, each in calls]},
        {"role": "tool", "content": ' "as it is"\n'},
    ]
    _, system, _, assistant, result, _ = rendered(messages, tools=TOOLS, fmt=fmt).split("<|header_start|>")
    assert '"name": "read-all"' in system
    assert assistant.endswith("<|eom|>")
    assert read_every_way(assistant.partition("\n\n")[2].removesuffix("<|eom|>")) == Reply("", "", calls)
    assert result == 'ipython<|header_end|>\n\n "as it is"\n<|eom|>'


def test_an_unknown_option_of_the_template_is_refused():
    with pytest.raises(Exception, match="Use fmt tag, pythonic or json"):
        rendered([{"role": "user", "content": "Go"}], fmt="xml")


def test_vllm_passes_the_template_images_in_their_places():
    from vllm.renderers.hf import _detect_content_format

    template = (PACK / "llama4-tools-lenient/llama4-tools.jinja").read_text()
    assert _detect_content_format(template, default="string") == "openai"
