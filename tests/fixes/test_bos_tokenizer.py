"""Tests gemma4-bos-tokenizer/apply.py, which makes Gemma 4's tokenizer add exactly one BOS token to a raw prompt.

The tests use a small tokenizer that is set up as Gemma 4's is reported to be.
"""

import json
from pathlib import Path

import pytest
import tokenizers
from fix_trees import PACK, fingerprint, python
from tokenizers import Tokenizer, models, pre_tokenizers, processors

APPLY = PACK / "gemma4-bos-tokenizer" / "apply.py"
BOS, HELLO = 2, 3
NO_BOS = processors.TemplateProcessing(single="$A", pair="$A $B:1")


def with_template(single):
    return processors.TemplateProcessing(single=single, special_tokens=[("<bos>", BOS)])


def checkpoint(folder, processor=NO_BOS, **config):
    folder.mkdir(parents=True)
    tokenizer = Tokenizer(models.WordLevel({"<unk>": 0, "<eos>": 1, "<bos>": BOS, "Hello": HELLO}, "<unk>"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.add_special_tokens(["<bos>", "<eos>"])
    if processor:
        tokenizer.post_processor = processor
    tokenizer.save(str(folder / "tokenizer.json"))
    defaults = {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<bos>", "eos_token": "<eos>"}
    (folder / "tokenizer_config.json").write_text(json.dumps(defaults | config))
    (folder / "chat_template.jinja").write_text("{{ bos_token }}{{ messages[0].content }}")
    for weights in ("model-00001-of-00002.safetensors", "pytorch_model.bin", "model.gguf"):
        (folder / weights).write_bytes(b"weights")
    return folder


@pytest.fixture
def apply(tmp_path):
    """The step, on a Python that has no package but `tokenizers`."""
    packages = tmp_path / "packages"
    packages.mkdir()
    (packages / "tokenizers").symlink_to(Path(tokenizers.__file__).parent)
    return lambda model, out, expect: python("-S", APPLY, model, out, expect=expect, PYTHONPATH=packages)


def hello(folder):
    return Tokenizer.from_file(str(folder / "tokenizer.json")).encode("Hello").ids


@pytest.mark.parametrize(
    "processor",
    [
        None,
        NO_BOS,
        processors.ByteLevel(),
        processors.Sequence([processors.ByteLevel(), NO_BOS]),
        with_template("<bos> $A"),
    ],
    ids=["none", "template", "byte-level", "sequence", "already-adds-it"],
)
def test_a_raw_prompt_gets_exactly_one_bos_and_no_weights_are_copied(tmp_path, apply, processor):
    model, out = checkpoint(tmp_path / "model", processor), tmp_path / "new" / "out"
    before = fingerprint(model)
    for _ in range(2):
        apply(model, out, expect=0)
    assert hello(out) == [BOS, HELLO]
    assert {path.name for path in out.glob("[!.]*")} == {
        "tokenizer.json",
        "tokenizer_config.json",
        "chat_template.jinja",
    }
    assert fingerprint(model) == before


def test_the_recipes_command_works_on_a_hub_id_and_through_transformers(tmp_path):
    from transformers import AutoTokenizer

    cached, commit, out = tmp_path / "hub" / "models--google--gemma-4-31B-it", "0" * 40, tmp_path / "out"
    checkpoint(cached / "snapshots" / commit, add_bos_token=False)
    (cached / "refs").mkdir()
    (cached / "refs" / "main").write_text(commit)
    python(APPLY, "google/gemma-4-31B-it", out, expect=0, HF_HUB_CACHE=tmp_path / "hub", HF_HUB_OFFLINE=1)

    assert json.loads((out / "tokenizer_config.json").read_text())["add_bos_token"] is True
    tokenizer = AutoTokenizer.from_pretrained(out)
    assert tokenizer.encode("Hello") == [BOS, HELLO]
    assert tokenizer.apply_chat_template([{"role": "user", "content": "Hello"}], return_dict=False) == [BOS, HELLO]


def test_gemmas_own_tokenizer_class_adds_exactly_one_bos_after_the_step(tmp_path, apply):
    """This class builds its pipeline anew as it loads, and so might have dropped the step's post-processor."""
    from transformers import AutoTokenizer, GemmaTokenizer

    model, out = tmp_path / "model", tmp_path / "out"
    vocab = {"<pad>": 0, "<eos>": 1, "<bos>": BOS, "Hello": HELLO, "<unk>": 4, "<mask>": 5}
    vocab |= {piece: at for at, piece in enumerate(["H", "e", "l", "o", "He", "ll", "Hell"], start=len(vocab))}
    original = GemmaTokenizer(vocab=vocab, merges=[("H", "e"), ("l", "l"), ("He", "ll"), ("Hell", "o")])
    original.chat_template = "{{ bos_token }}{{ messages[0].content }}"
    original.save_pretrained(model)
    assert AutoTokenizer.from_pretrained(model).encode("Hello") == [HELLO]

    apply(model, out, expect=0)

    tokenizer = AutoTokenizer.from_pretrained(out)
    assert type(tokenizer) is GemmaTokenizer
    assert tokenizer.encode("Hello") == [BOS, HELLO]
    assert tokenizer.apply_chat_template([{"role": "user", "content": "Hello"}], return_dict=False) == [BOS, HELLO]


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda model: (model / "tokenizer.json").unlink(), "has no tokenizer.json"),
        (lambda model: (model / "tokenizer.json").write_text("{"), "EOF"),
        (lambda model: (model / "tokenizer_config.json").write_text('{"bos_token": "<s>"}'), "has no <s>"),
        (lambda model: model.rename(model.with_name("moved")), "no such folder"),
    ],
)
def test_a_bad_checkpoint_exits_2_and_leaves_no_output(tmp_path, apply, spoil, message):
    model = checkpoint(tmp_path / "model")
    spoil(model)
    assert message in apply(model, tmp_path / "out", expect=2).stderr
    assert not (tmp_path / "out").exists()


def test_a_copy_that_fails_its_check_is_removed(tmp_path, apply):
    model = checkpoint(tmp_path / "model", with_template("<bos> <bos> $A"))
    assert "failed its check" in apply(model, tmp_path / "out", expect=2).stderr
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("out", ["model", "model/inside", ".", "precious"])
def test_no_folder_of_the_users_is_overwritten(tmp_path, apply, out):
    model = checkpoint(tmp_path / "model")
    checkpoint(tmp_path / "precious")
    before = fingerprint(tmp_path)
    assert "choose" in apply(model, tmp_path / out, expect=2).stderr
    assert fingerprint(tmp_path) == before
