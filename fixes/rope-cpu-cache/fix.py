"""Build rotary tables on the CPU: Gaudi's sine and cosine are reported to break down for large arguments."""

from types import ModuleType
from typing import Any

from fixkit import Fix, Stock

METHOD = "_compute_cos_sin_cache"
PACKAGE = "vllm.model_executor.layers.rotary_embedding"
# Every rotary embedding descends from one of these.
ROOTS = {
    f"{PACKAGE}.base": "RotaryEmbeddingBase",
    f"{PACKAGE}.dual_chunk_rope": "DualChunkRotaryEmbedding",
    f"{PACKAGE}.phi3_long_rope_scaled_rope": "Phi3LongRoPEScaledRotaryEmbedding",
}

FIX = Fix(order=170, profiles=("v0.26.0",))


@FIX.wraps(*(f"{module}:{root}.{METHOD}" for module, root in ROOTS.items()))
def on_the_cpu(stock: Stock, self: Any, *args: Any, **kwargs: Any) -> Any:
    from .host import computed_on_cpu

    return computed_on_cpu(lambda: stock(self, *args, **kwargs))


@FIX.on_import(*ROOTS)
def cover_overrides(module: ModuleType) -> None:
    root = getattr(module, ROOTS[module.__name__])

    def cover(cls: Any) -> None:
        if METHOD in vars(cls):
            setattr(cls, METHOD, FIX.around(vars(cls)[METHOD], on_the_cpu))
        for subclass in cls.__subclasses__():
            cover(subclass)

    def init_subclass(cls: Any, /, **kwargs: Any) -> None:
        super(root, cls).__init_subclass__(**kwargs)
        cover(cls)

    for subclass in root.__subclasses__():
        cover(subclass)
    root.__init_subclass__ = classmethod(init_subclass)
