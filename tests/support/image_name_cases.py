"""Lists container image names that Docker accepts and names that it refuses, as cases for tests of our name check.

tests/lab/test_ssh_config.py checks these cases against a real Docker.
"""

TAKEN = [
    "vllm",
    "org/vllm-gaudi:V0.26.0_RC.1",
    "Registry.Example.com:5000/a/b/c__d.e--f",
    "localhost/vllm",
    "localhost:5000/vllm:1",
    "my_org.x/vllm",
    "10.0.0.1:5000/vllm",
    "example.com/" + "a" * 200,
]
REFUSED = [
    ("example.com/ExampleOrg/vllm", "must be in lower case; write example.com/exampleorg/vllm"),
    ("ExampleOrg/vllm", "write exampleorg/vllm"),
    ("Vllm:Tag", "write vllm:Tag"),
    ("example.com/vllm/", "between slashes"),
    ("example.com//vllm", "write REGISTRY/NAME"),
    ("https://example.com/vllm", "write REGISTRY/NAME"),
    ("example.com/vllm-", "between slashes"),
    ("example.com/_vllm", "between slashes"),
    ("example.com/a..b", "between slashes"),
    ("example.com/a___b", "between slashes"),
    ("example.com/a.-b", "between slashes"),
    ("example.com/modèle", "between slashes"),
    ("example.com/vllm:", "is not a tag"),
    ("example.com/vllm:.1", "is not a tag"),
    ("example.com/vllm:1:2", "is not a tag"),
    ("example.com/vllm:1+local", "is not a tag"),
    ("example.com/vllm:feature/x", "is not a tag"),
    ("example.com/vllm:" + "1" * 129, "is not a tag"),
    ("example.com:port/vllm", "is not a registry"),
    ("example-.com/vllm", "is not a registry"),
    ("my_host:5000/vllm", "is not a registry"),
    ("example.com/" + "a" * 256, "longer than 255"),
]
