"""Tests that each kind of model in the cookbook (an outside collection of model recipes) deploys and answers.

Each is deployed to simulated hosts from its recipe file alone, and is asked through the balancer.
"""

import json

from lab.traffic import call, client

CHAT = ["--max-model-len", "4096", "--max-num-seqs", "4"]
TEMPLATE = "$COOKBOOK/ports/standin/serving/chat_template.jinja"
# The task and the `gaudi` section of each service's recipe.
RECIPES = {
    "hybrid": ("text", {"serve_args": CHAT, "required_fixes": ["hybrid-decode-pad", "gdn-prefix-cache"]}),
    "embedder": ("embedding", {"serve_args": ["--runner", "pooling"], "required_fixes": []}),
    "reranker": ("reranking", {"serve_args": ["--runner", "pooling"], "required_fixes": []}),
    "ported": (
        "text",
        {
            "port": "standin",
            "serve_args": [
                *CHAT,
                *("--chat-template", TEMPLATE, "--enable-auto-tool-choice", "--tool-call-parser", "standin"),
            ],
        },
    ),
    "prepared": (
        "text",
        {
            "serve_model": "$FOLDER",
            "env": {"FOLDER": "/models/converted", "OWN_CACHE_DIR": "/data/cache"},
            "setup": ['echo start >> "$OWN_CACHE_DIR/starts"'],
            "serve_args": CHAT,
        },
    ),
}
ENDPOINT = 8000


def test_five_kinds_of_model_are_deployed_from_a_checkouts_recipes_and_answer(idle):
    rig = idle()
    for name, (task, gaudi) in RECIPES.items():
        recipe = rig.lab.folder / f"cookbook/recipes/example/tiny-{name}/recipe.yaml"
        recipe.parent.mkdir(parents=True)
        model, gaudi = {"model_id": f"example/tiny-{name}"}, {"cards": {"total": 1}, **gaudi}
        recipe.write_text(json.dumps({"meta": {"tasks": [task]}, "model": model, "gaudi": gaudi}))
    services = {name: {"recipe": f"example/tiny-{name}", "image": "ported", "replicas": 1} for name in RECIPES}
    services["prepared"]["mounts"] = ["/srv/models:/models"]
    with rig.editing() as fleet:
        fleet |= {"recipe_paths": ["../cookbook/recipes"], "endpoint": {"port": ENDPOINT}, "services": services}
    rig.run("depot", "standin-hub publish example/tiny-ported")
    config = json.dumps({"model_type": "llama", "max_position_embeddings": 4096})
    rig.run("gaudi01", f"mkdir -p /srv/models/converted; echo '{config}' > /srv/models/converted/config.json")
    rig.deploy()

    api = client(rig.lab, ENDPOINT)
    question = [{"role": "user", "content": "What is 23 x 17? Answer with the number alone."}]
    for name in ("hybrid", "ported", "prepared"):
        reply = call(rig.lab, lambda name=name: api.chat.completions.create(model=name, messages=question))
        assert "391" in reply.choices[0].message.content
    assert call(rig.lab, lambda: api.embeddings.create(model="embedder", input="a text")).data[0].embedding
    ranking = {"model": "reranker", "query": "red apples", "documents": ["a blue car", "two red apples"]}
    assert call(rig.lab, lambda: api.post("/rerank", body=ranking, cast_to=object))["results"][0]["index"] == 1
    assert rig.run("gaudi01", "cat /var/lib/gaudi-fleet/graphs/*/*/OWN_CACHE_DIR/starts").stdout == "start\n"

    containers = rig.containers()
    rig.set("prepared", env={"FOLDER": "/models/absent"})
    assert "prepared: the container has no folder /models/absent" in rig.deploy(status=1)
    rig.set("prepared", env={})
    rig.set("ported", image="v0.30.0")
    assert "ported: the image v0.30.0 does not hold the port standin" in rig.deploy(status=1)
    assert rig.containers() == containers
