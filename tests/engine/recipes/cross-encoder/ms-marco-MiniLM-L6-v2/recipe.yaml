# Gives the vLLM flags with which the tests serve a small reranker on the CPU.
meta:
  tasks: [reranking]
model:
  model_id: cross-encoder/ms-marco-MiniLM-L6-v2
gaudi:
  cards: {total: 1}
  serve_args: [--runner=pooling, --dtype=float32, --enforce-eager, --max-model-len=256]
