"""Reduces a container's command line to a few fixed words that say what the container runs.

A command line may hold secrets, so nothing else of it is kept. Each word matches its own pattern,
and a saved snapshot therefore reads back the same.
"""

import re
from functools import lru_cache

WORKSPACE = "jupyter lab"  # stands for any notebook, editor or shell that somebody works in
RAY = "ray start"
SEVERAL_NODES = "--nnodes"

_NOT_ONE = r"""(?![= ]+["']?1(?::1)?(?![\d:]))"""
_PATTERNS = {
    WORKSPACE: (
        r"jupyter(?:[\s-]+(?:lab|notebook|server|nbclassic)|hub-singleuser)"
        r"|-m\s+(?:jupyterlab|jupyter_server|notebook)(?![\w.])"
        r"|start-(?:notebook|singleuser)\.|marimo\s+edit|code-server|code\s+tunnel|sshd\s+-D"
    ),
    RAY: r"\bray\s+start|ray[-_]cluster(?:_size|\.sh)|multi-node-serving\.sh",
    # The flags of torchrun, SGLang, DeepSpeed, Accelerate, vLLM, MPI and llama.cpp.
    SEVERAL_NODES: (
        rf"--(?:(?:nnodes|num[-_]nodes|num[-_]machines){_NOT_ONE}"
        r"|data-parallel-address(?![= ]+(?:127\.|localhost))"
        r"|hostfile|rpc[= ])"
    ),
    # Servers that reserve a card's memory however little of it they use.
    "vllm": "vllm",
    "sglang": "sglang",
    "gpu-memory-utilization": "gpu.memory.utilization",
    "mem-fraction-static": "mem-fraction-static",
}
_COMPILED = {word: re.compile(pattern) for word, pattern in _PATTERNS.items()}


@lru_cache(maxsize=1024)  # replicas have equal command lines
def known_words(line: str) -> tuple[str, ...]:
    """Return the fixed words whose patterns occur in the command line."""
    return tuple(word for word, pattern in _COMPILED.items() if pattern.search(line))
