"""Tests that fully patched vllm-gaudi gives transformers' answers on tiny Qwen, GLM, Llama, gpt-oss and other models.

These are the Gaudi Cookbook's kinds of model for which we ship no recipe.
"""

from concurrent.futures import ThreadPoolExecutor

import httpx
import mixed_load
import pytest
from architectures import (
    DEVSTRAL,
    GEMMA_E,
    GLM,
    GPT_OSS,
    HYBRID_BLOCK,
    LLAMA_4,
    MINIMAX,
    QWEN_3_5,
    QWEN_3_5_MOE,
    QWEN_EMBEDDER,
    QWEN_MOE,
    QWEN_NEXT,
    QWEN_VL,
)
from client import random_image, random_prompt
from reference import TOLERANCE, torch, transformers
from server import Setup
from symptoms import TOOLS, after_a_cache_hit, in_a_prompt_of

# Answers to these cross a block's edge, a window's and a chunk's.
LENGTHS = [1, 120, 250, 505, 1100]


def at_once(function, arguments):
    with ThreadPoolExecutor(len(arguments)) as pool:
        return list(pool.map(function, arguments))


def assert_exact(judge, answers):
    found = [(len(answer.prompt), judge.compare(answer)) for answer in answers]
    print(*(f"{length} tokens: {agreement}" for length, agreement in found), sep="\n")
    assert [each for each in found if not each[1].is_exact] == []


def assert_exact_alone_and_together(server, judge):
    """The second time, half of the prompts may hit the cache."""
    alone = [server.answer(random_prompt(length), tokens=12) for length in LENGTHS]
    prompts = [random_prompt(length, seed) for seed in (0, 1) for length in LENGTHS]
    assert_exact(judge, [*alone, *at_once(lambda prompt: server.answer(prompt, tokens=12), prompts)])
    assert server.metric("prefix_cache_hits_total") > 0


@pytest.mark.parametrize(
    ("model", "ranks"), [(QWEN_3_5, 2), (QWEN_MOE, 2), (DEVSTRAL, 2), (GLM, 1), (GPT_OSS, 1), (MINIMAX, 1)]
)
def test_answers_equal_the_reference(serve, reference, model, ranks):
    assert_exact_alone_and_together(serve(Setup(model, ranks=ranks)), reference(model))


@pytest.mark.parametrize("model", [QWEN_3_5_MOE, QWEN_VL], scope="class")
class TestQwenWithImages:
    def test_answers_equal_the_reference(self, serve, reference, model):
        assert_exact_alone_and_together(serve(Setup(model, ranks=2)), reference(model))

    def test_answers_about_images_equal_the_reference(self, serve, reference, model):
        """The last image lies across the edge of a chunk. The second time, the messages go together."""
        server, judge = serve(Setup(model, ranks=2)), reference(model)

        def ask(parts):
            return judge.compare(server.answer_chat(*parts), [part for part in parts if not isinstance(part, str)])

        def messages(seed):
            first, second, third, last = (random_image(seed + number) for number in range(4))
            wide = random_image(seed, width=192)
            return [(first, "Colour?"), (second, "Colour?"), ("A", third, "and", wide, "too"), ("a" * 762, last, "?")]

        found = [*map(ask, messages(0)), *at_once(ask, [*messages(4), ("Only text",)])]
        print(*found, sep="\n")
        assert [each for each in found if not each.is_exact] == []


class TestQwenNext:
    def test_answers_equal_the_reference(self, serve, reference):
        assert_exact_alone_and_together(serve(Setup(QWEN_NEXT)), reference(QWEN_NEXT))

    def test_a_block_that_decoding_completed_serves_the_next_turn(self, serve, reference):
        server = serve(Setup(QWEN_NEXT))
        first = server.answer(random_prompt(HYBRID_BLOCK - 5), tokens=10)
        server.answer(random_prompt(9), tokens=1)
        before = server.metric("prefix_cache_hits_total")
        second = server.answer(first.prompt + first.tokens + random_prompt(3), tokens=10)
        assert server.metric("prefix_cache_hits_total") - before == HYBRID_BLOCK
        assert_exact(reference(QWEN_NEXT), [first, second])

    def test_preempted_requests_resume_from_the_right_state(self, serve, reference):
        """Each takes five blocks of 31, and then four more at once as its answer crosses a block's edge."""
        server = serve(Setup(QWEN_NEXT))
        before = server.metric("num_preemptions_total")
        prompts = [random_prompt(2 * HYBRID_BLOCK - 24 + 2 * row, seed=2) for row in range(8)]
        answers = at_once(lambda prompt: server.answer(prompt, tokens=40), prompts)
        assert server.metric("num_preemptions_total") > before
        assert_exact(reference(QWEN_NEXT), answers)

    def test_a_mixed_load_has_no_wrong_answer(self, serve, reference):
        tally = mixed_load.run(serve(Setup(QWEN_NEXT)), reference(QWEN_NEXT), 36, output=12)
        print(tally)
        assert (tally.faults, tally.survived) == ([], True)


class TestGemmaWithFastPrefill:
    def test_answers_equal_the_reference(self, serve, reference):
        assert_exact_alone_and_together(serve(Setup(GEMMA_E)), reference(GEMMA_E))

    def test_a_prompts_logprobs_are_refused(self, serve):
        with pytest.raises(httpx.HTTPStatusError, match="400"):
            serve(Setup(GEMMA_E)).complete(random_prompt(5), prompt_logprobs=0)


class TestLlama:
    def test_answers_equal_the_reference(self, serve, reference):
        assert_exact_alone_and_together(serve(Setup(LLAMA_4)), reference(LLAMA_4))

    def test_the_packs_template_and_parser_serve_a_call(self, serve):
        """A grammar makes the random model write the text, which ends with what only begins like a call."""
        server, text = serve(Setup(LLAMA_4)), '<function=weather>{"unit": "c"}</function> [wea'
        body = {
            "messages": [{"role": "user", "content": "Hi"}],
            "tools": TOOLS,
            "structured_outputs": {"choice": [text]},
        }
        message = server.post("/v1/chat/completions", **body)["choices"][0]["message"]
        deltas = [event["delta"] for event in server.events("/v1/chat/completions", **body)]
        for parts in ([message], deltas):
            assert "".join(part.get("content") or "" for part in parts) == " [wea"
            calls = [call["function"] for part in parts for call in part.get("tool_calls") or ()]
            assert calls == [{"name": "weather", "arguments": '{"unit": "c"}'}]


def test_embeddings_of_texts_and_images_equal_the_reference(serve, reference, model_folder):
    """The last message has more patches than the encoder's budget."""
    server, model = serve(Setup(QWEN_EMBEDDER)), reference(QWEN_EMBEDDER).model.model
    processor = transformers.AutoProcessor.from_pretrained(model_folder(QWEN_EMBEDDER))
    first, second, wide = random_image(0), random_image(1), random_image(2, width=192)
    messages = [("Only text",), (first, "Colour?"), (second, "Colour?"), ("A", random_image(3), "and", wide, "too")]
    for parts, vector in zip(messages, at_once(lambda parts: server.embed(*parts), messages), strict=True):
        text = "".join(
            part if isinstance(part, str) else "<|vision_start|><|image_pad|><|vision_end|>" for part in parts
        )
        images = [part for part in parts if not isinstance(part, str)]
        with torch.no_grad():
            last = model(**processor(text=[text], images=images or None, return_tensors="pt")).last_hidden_state[0, -1]
        error = float((last / last.norm() - torch.tensor(vector)).abs().max())
        print(f"{len(images)} images: within {error:.1e}")
        assert error < TOLERANCE


@pytest.mark.parametrize(
    ("fix", "model", "symptom"),
    [
        ("gdn-prefix-cache", QWEN_NEXT, after_a_cache_hit),
        ("moe-router-weight-on-input", LLAMA_4, in_a_prompt_of(100)),
        ("sink-once", GPT_OSS, in_a_prompt_of(300)),
    ],
)
def test_the_pack_without_this_fix_shows_its_symptom(serve, reference, fix, model, symptom):
    found = symptom(serve(Setup(model, without=fix)), reference(model))
    print(f"without {fix}: {found}")
    assert found
