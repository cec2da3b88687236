"""One module for each well-known trainer, which says what its steps, saves and loads are.

Each has a table, `WRAPPED`. A function that a version lacks is passed over, and the general
rules then apply in its place.
"""

# By the package whose import calls for it.
ADAPTERS = {
    "accelerate": "accelerate",
    "deepspeed": "deepspeed",
    "fastai": "fastai",
    "keras": "keras",
    "lightning": "lightning",
    "lightning_fabric": "lightning",
    "megatron": "megatron",
    "mmengine": "mmengine",
    "nvidia_resiliency_ext": "nvrx",
    "pytorch_lightning": "lightning",
    "stable_baselines3": "stable_baselines",
    "torchft": "torchft",
    "transformers": "hugging_face",
}
