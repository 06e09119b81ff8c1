# Gives the vLLM flags with which the tests serve a small embedding model on the CPU.
meta:
  tasks: [embedding]
model:
  model_id: sentence-transformers/all-MiniLM-L6-v2
gaudi:
  cards: {total: 1}
  serve_args: [--runner=pooling, --dtype=float32, --enforce-eager, --max-model-len=256]
