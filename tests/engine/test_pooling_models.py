"""Tests that a reranker and an embedder on real vLLM answer all their API routes through the load balancer.

Each is asked on its own port, and on the endpoint (the one port that serves every model).
"""

from collections import Counter

import openai
import pytest
from load import TIMEOUT

from lab.rig import wait_for
from lab.traffic import call, client
from support.clients import KEYS, SECRETS, reported

ENDPOINT, PORTS = 8000, {"embedder": 8003, "reranker": 8004}
QUERY = "How many people live in Berlin?"
DOCUMENTS = ["Bread needs flour and water.", "Berlin has 3.7 million inhabitants.", "Owls hunt at night."]
RANKING = {"query": QUERY, "documents": DOCUMENTS}


@pytest.fixture(scope="module", params=["v0.26.0", "v0.30.0"])
def deployed(rig, request):
    rig.restore_files()
    with rig.editing() as fleet:
        embedder = fleet["services"]["embedder"] | {"image": request.param}
        reranker = embedder | {"recipe": "cross-encoder/ms-marco-MiniLM-L6-v2", "port": PORTS["reranker"]}
        fleet |= {
            "services": {"embedder": embedder, "reranker": reranker},
            "endpoint": {"port": ENDPOINT},
            "keys": KEYS,
        }
    try:
        rig.deploy_without("text,vision")
        yield rig
    finally:
        with rig.editing() as fleet:  # No other test knows this service.
            del fleet["services"]["reranker"]
        rig.deploy_without("text,vision,reranker")


def post(rig, port, path, model, **body):
    with client(rig.lab, port, api_key=SECRETS["everyday"], timeout=TIMEOUT) as api:
        url = str(api.base_url.join(path))
        return call(rig.lab, lambda: api.post(url, body={"model": model, **body}, cast_to=object))


@pytest.mark.parametrize(("service", "probe"), [("reranker", "scoring"), ("embedder", "embedding")])
def test_it_passes_its_probes(deployed, service, probe):
    assert [result["verdict"] for result in deployed.probe(service, "health", probe).values()] == ["pass", "pass"]


def test_every_route_of_the_reranker_answers_and_is_counted_as_vllm_told(deployed):
    def counted():
        return reported(deployed.json("usage")).get(("everyday", "reranker"), Counter())

    def ask(port, path, **body):
        answer = post(deployed, port, path, "reranker", **body)
        told.update(requests=1, prompt_tokens=answer["usage"]["prompt_tokens"])
        return answer

    before, told = counted(), Counter()
    for port in (ENDPOINT, PORTS["reranker"]):
        for path in ("/rerank", "/v1/rerank", "/v2/rerank"):
            (best,) = ask(port, path, **RANKING, top_n=1)["results"]
            assert (best["index"], best["document"]["text"]) == (1, DOCUMENTS[1])
        for path in ("/score", "/v1/score"):
            scores = [each["score"] for each in ask(port, path, queries=QUERY, documents=DOCUMENTS)["data"]]
            assert max(scores) == scores[1] == pytest.approx(best["relevance_score"], abs=0.01)
        assert ask(port, "/classify", input=QUERY)["data"][0]["num_classes"] == 1
        assert len(ask(port, "/pooling", input=QUERY)["data"][0]["data"]) == 1
        with pytest.raises(openai.NotFoundError):
            ask(port, "/v1/embeddings", input=QUERY)
    wait_for(lambda: counted() - before == told, f"usage of {told}")


@pytest.mark.parametrize("port", [ENDPOINT, PORTS["embedder"]])
def test_every_route_of_the_embedder_answers(deployed, port):
    vectors = [
        each["embedding"] for each in post(deployed, port, "/v1/embeddings", "embedder", input=DOCUMENTS)["data"]
    ]
    assert [len(vector) for vector in vectors] == [384] * 3
    cohere = post(deployed, port, "/v2/embed", "embedder", texts=DOCUMENTS[:1], embedding_types=["float"])
    assert cohere["embeddings"]["float"][0] == pytest.approx(vectors[0], abs=0.001)
    assert post(deployed, port, "/v1/rerank", "embedder", **RANKING)["results"][0]["index"] == 1
