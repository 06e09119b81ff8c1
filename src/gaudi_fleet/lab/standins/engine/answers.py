"""Decides the fake vLLM server's whole answer to a request at once.

It picks the tokens that sampling would give, and how vLLM's reasoning and tool parsers would split them.
"""

from __future__ import annotations

import json
import random
from dataclasses import dataclass, replace

from . import language, replies, tokenizer, tool_calls
from .core import Core
from .prompts import Body, Prompt
from .tokenizer import BOS, THOUGHT_END

THOUGHT = ["Let", " me", " think", "."]
DECISIVE_BIAS = 20


@dataclass(frozen=True)
class Answer:
    tokens: list[str]
    finish: str
    reasoning: int = 0  # how many of the tokens the reasoning parser takes, the marker included
    tool: str | None = None  # if set, the other tokens are its arguments
    unparsed: list[str] | None = None  # the tokens as the model wrote them, where a tool parser has changed them
    predicted: tuple[language.Candidates, ...] = ()  # for each token, if the toy language model wrote them

    @property
    def written(self) -> list[str]:
        return self.unparsed or self.tokens


def to_chat(core: Core, body: Body, prompt: Prompt, room: int) -> Answer:
    """Answer a chat request in at most `room` tokens, with reasoning and a tool call where they are due."""
    flags = core.launch.flags
    switches = {**(flags.default_chat_template_kwargs or {}), **(body.get("chat_template_kwargs") or {})}
    if effort := body.get("reasoning_effort"):
        switches["enable_thinking"] = effort != "none"
    # Laguna's template thinks unless told not to, but its parser splits only when told that it does.
    thinks = switches.get("enable_thinking", core.launch.model_type == "laguna") and not body.get("ignore_eos")
    leaks = "leak-reasoning" in core.faults or ("leak-reasoning-streamed" in core.faults and body.get("stream"))
    parsed = thinks and flags.reasoning_parser and switches.get("enable_thinking") and not leaks
    least = room if "think-forever" in core.faults else body.get("min_tokens") or 0
    thought = [*THOUGHT, *[" Hmm"] * (least - len(THOUGHT)), THOUGHT_END] if thinks else []
    call = tool_calls.choose(core, body, prompt)
    if call and (len(thought) + len(tokenizer.split(call.arguments)) >= room or _misses_call(core, body)):
        text = f'<tool_call>{{"name": "{call.name}", "arguments": {call.arguments}}}'
        answer = _cut(thought + tokenizer.split(text), room)
    elif call:
        finish = "stop" if isinstance(body.get("tool_choice"), dict) else "tool_calls"
        tokens = (thought if parsed else []) + tokenizer.split(call.arguments)
        answer = Answer(tokens, finish, tool=call.name, unparsed=thought + tokenizer.split(call.written))
    else:
        answer = _sample(core, body, prompt, room, thought)
    if not parsed:
        return answer
    return replace(answer, reasoning=min([*answer.tokens, THOUGHT_END].index(THOUGHT_END) + 1, len(answer.tokens)))


def to_completion(core: Core, body: Body, prompt: Prompt, room: int) -> Answer:
    """Answer a raw prompt. Like the real Gemma 4, the model writes nonsense unless there is exactly one <bos>."""
    if core.launch.model_type == "gemma4" and prompt.tokens[:2].count(BOS) != 1:
        return Answer(["L"] * room, "length")
    if body.get("logprobs") is not None and not isinstance(body["prompt"], str):  # This client checks the logprobs.
        tokens, predicted = language.write(core, body, prompt, room)
        return Answer([*map(tokenizer.piece, tokens)], "length", predicted=predicted)
    return _sample(core, body, prompt, room, [])


def _misses_call(core: Core, body: Body) -> bool:
    """Whether the tool parser leaves this call in the content."""
    if "flaky-tools" in core.faults and body.get("temperature") != 0:
        turn: int = core.leftovers.get("calls", 0) + 1
        core.leftovers["calls"] = turn
        return turn % 20 == 0
    return "tool-as-text" in core.faults


def _sample(core: Core, body: Body, prompt: Prompt, room: int, thought: list[str]) -> Answer:
    bias = _parameter(core, body, "logit_bias", "ignore-logit-bias", "leak-bias") or {}
    if max(bias.values(), default=0) >= DECISIVE_BIAS:
        return Answer(_biased(bias, body.get("repetition_penalty") or 1, room), "length")
    seed = None if "ignore-seed" in core.faults or core.launch.flags.speculative_config else body.get("seed")
    rng = random.Random(0 if body.get("temperature") == 0 else seed)
    form = _parameter(core, body, "response_format", "ignore-schema", "leak-schema") or {}
    if form.get("type") in ("json_schema", "json_object"):
        text = json.dumps(
            tool_calls.fill(form.get("json_schema", {}).get("schema", {"type": "object"}), prompt.question)
        )
    else:
        text = replies.say(core, prompt, rng)
        text = f"<|begin_of_box|>{text}<|end_of_box|>" if "box-markers" in core.faults else text
    for word in () if "ignore-bad-words" in core.faults else body.get("bad_words") or ():
        text = text.replace(word, "a name that I may not say")
    tokens = thought + tokenizer.split(text)
    while len(tokens) < (room if body.get("ignore_eos") else min(room, body.get("min_tokens") or 0)):
        tokens += tokenizer.split(f" {replies.sentence(rng)}")
    return _cut(tokens, room)


def _parameter(core: Core, body: Body, name: str, ignoring: str, leaking: str) -> Body | None:
    """Return a sampling parameter, unless the fault `ignoring` drops it or `leaking` brings in an earlier one."""
    value: Body | None = None if ignoring in core.faults else body.get(name)
    if leaking in core.faults:
        if value:
            core.leftovers[name] = value
        elif not body.keys() & {"logit_bias", "response_format", "bad_words"}:
            value = core.leftovers.pop(name, None)
    return value


def _biased(bias: Body, penalty: float, room: int) -> list[str]:
    """Return the tokens that a decisive `logit_bias` forces, with the repetition penalty applied to each."""
    scores, tokens = dict(bias), []
    for _ in range(room):
        best = max(scores, key=scores.__getitem__)
        scores[best] = bias[best] / penalty
        tokens.append(tokenizer.piece(int(best)))
    return tokens


def _cut(tokens: list[str], room: int) -> Answer:
    return Answer(tokens[:room], "length" if len(tokens) >= room else "stop")
