#!/usr/bin/env python3
"""Write a copy of a checkpoint's tokenizer that starts raw prompts with <bos>, for `vllm serve --tokenizer OUT_DIR`."""

import argparse
import fnmatch
import importlib.util
import json
import shutil
import sys
from pathlib import Path
from typing import Any

# What a tokenizer or processor may read. A list of what to take, so that no format of weights is ever copied.
FILES = ("*.json", "*.jinja", "*.model", "*.txt", "*.tiktoken", "*.py")
MARKER = ".gaudi-fleet-tokenizer"
SAMPLES = ("", "Hello, world.", "def f(x):\n    return x  # größer, 大")
CHAT = [{"role": "user", "content": "Hello"}]


class Refusal(Exception):
    pass


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="a checkpoint's folder, or its id on the hub")
    parser.add_argument("out", metavar="OUT_DIR", type=Path)
    options = parser.parse_args()
    try:
        changed = build(locate(options.model), options.out.resolve())
    # `tokenizers` reports a bad file as a bare Exception.
    except Exception as error:
        reason = error if isinstance(error, Refusal) else f"{type(error).__name__}: {error}"
        print(f"gemma4-bos-tokenizer: {options.model}: {reason}", file=sys.stderr)
        return 2
    print(f"{options.out}: {'now adds <bos>' if changed else 'a plain copy, since the checkpoint already adds <bos>'}")
    return 0


def locate(model: str) -> Path:
    if Path(model).is_dir():
        return Path(model).resolve()
    if model.startswith(("/", ".")):
        raise Refusal("no such folder; give the checkpoint's folder or its id on the hub")
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(model, allow_patterns=list(FILES)))


def build(source: Path, out: Path) -> bool:
    if out.is_relative_to(source) or source.is_relative_to(out):
        raise Refusal(f"{out} overlaps the checkpoint; choose a folder outside it")
    if out.exists() and any(out.iterdir()) and not (out / MARKER).exists():
        raise Refusal(f"{out} holds files that this step did not write; choose an empty or new folder")
    shutil.rmtree(out, ignore_errors=True)
    try:
        out.mkdir(parents=True, exist_ok=True)
        (out / MARKER).touch()
        copy_files(source, out)
        bos = bos_token(out)
        changed = add_bos(out, bos)
        verify(source, out, bos)
        if importlib.util.find_spec("transformers"):
            verify_with_transformers(source, out)
    except BaseException:
        shutil.rmtree(out, ignore_errors=True)
        raise
    return changed


def copy_files(source: Path, out: Path) -> None:
    for name in ("tokenizer.json", "tokenizer_config.json"):
        if not (source / name).is_file():
            raise Refusal(f"it has no {name}; check that the download is complete")
    for path in (*source.iterdir(), *source.glob("additional_chat_templates/*")):
        if path.is_file() and any(fnmatch.fnmatch(path.name, pattern) for pattern in FILES):
            copy = out / path.relative_to(source)
            copy.parent.mkdir(exist_ok=True)
            shutil.copyfile(path, copy)


def bos_token(folder: Path) -> str:
    token = json.loads((folder / "tokenizer_config.json").read_bytes()).get("bos_token") or "<bos>"
    return str(token["content"] if isinstance(token, dict) else token)


def load(folder: Path) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def add_bos(folder: Path, bos: str) -> bool:
    tokenizer = load(folder)
    bos_id = tokenizer.token_to_id(bos)
    if bos_id is None:
        raise Refusal(f"its vocabulary has no {bos}; this step is for Gemma checkpoints")
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    adds_it = tokenizer.encode("").ids[:1] == [bos_id]
    if adds_it and config.get("add_bos_token", True):
        return False
    if not adds_it:
        definition = json.loads((folder / "tokenizer.json").read_bytes())
        definition["post_processor"] = with_bos(definition.get("post_processor"), bos, bos_id)
        write_json(folder / "tokenizer.json", definition)
    write_json(folder / "tokenizer_config.json", config | {"add_bos_token": True})
    return True


def with_bos(processor: dict[str, Any] | None, bos: str, bos_id: int) -> dict[str, Any]:
    """The post-processor with <bos> at the head of its template, or with a template if it had none."""
    steps = [] if processor is None else processor.get("processors", [processor])
    template = next((step for step in steps if step["type"] == "TemplateProcessing"), None)
    if template is None:
        first, second = ({"Sequence": {"id": name, "type_id": at}} for at, name in enumerate("AB"))
        template = {"type": "TemplateProcessing", "single": [first], "pair": [first, second], "special_tokens": {}}
        steps.append(template)
    for form in ("single", "pair"):
        template[form].insert(0, {"SpecialToken": {"id": bos, "type_id": 0}})
    template["special_tokens"][bos] = {"id": bos, "ids": [bos_id], "tokens": [bos]}
    return template if len(steps) == 1 else {"type": "Sequence", "processors": steps}


def write_json(path: Path, value: Any) -> None:
    path.write_text(json.dumps(value, ensure_ascii=False), encoding="utf-8")


def verify(source: Path, out: Path, bos: str) -> None:
    old, new = load(source), load(out)
    require(old.get_vocab() == new.get_vocab(), "the vocabulary changed")
    for text in SAMPLES:
        plain = [each.encode(text, add_special_tokens=False).ids for each in (old, new)]
        require(plain[0] == plain[1], "ids without special tokens changed")
        require_one_bos(old.encode(text).ids, new.encode(text).ids, new.token_to_id(bos))


def verify_with_transformers(source: Path, out: Path) -> None:
    """vLLM loads the copy through transformers, which may rebuild the post-processor from the config."""
    from transformers import AutoTokenizer

    old, new = (AutoTokenizer.from_pretrained(folder, trust_remote_code=False) for folder in (source, out))
    for text in SAMPLES:
        require_one_bos(old.encode(text), new.encode(text), new.bos_token_id)
    if old.chat_template:
        chats = [each.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=False) for each in (old, new)]
        require(chats[0] == chats[1], "a chat prompt changed")


def require_one_bos(old: list[int], new: list[int], bos_id: int) -> None:
    rest = [token for token in old if token != bos_id]
    require(new == [bos_id, *rest], f"a raw prompt became {new}, and not one <bos> before {rest}")


def require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise Refusal(f"the copy failed its check and was removed: {otherwise}")


if __name__ == "__main__":
    sys.exit(main())
