"""Finding, in all that a runtime wrote, its own reason for dropping a provider."""

import re

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_PREFIX = re.compile(r"^.*?\[[VIWEF]:onnxruntime:[^\]]*\]\s*")
_LONGEST_LINE = 2000
_LONGEST_REASON = 400

# The most specific first: a missing library is followed by general advice, which says less.
_REASONS = [
    re.compile(pattern)
    for pattern in (
        r"with error: (.+)",
        r"((?:CUDA|CUDNN|CUBLAS) failure \d+: [^;]+)",
        r"(Specified provider '\w+' is not in available provider names.*)",
        r"(Model compilation failed at OV .+)",
        r"EP Error:? (?:\[ONNXRuntimeError\] : \d+ : \w+ : )?(\w.+?)(?: when using .*| using \[.*)?$",
        r"(Failed to (?:create|load) .+)",
    )
]


def loader_reason(log: str) -> str:
    lines = [_COLOURS.sub("", line[:_LONGEST_LINE]).strip() for line in log.splitlines()]
    lines = [_PREFIX.sub("", line) for line in lines if line.strip("*")]
    for pattern in _REASONS:
        for line in lines:
            if found := pattern.search(line):
                return found[1].strip()[:_LONGEST_REASON]
    return lines[-1][:_LONGEST_REASON] if lines else ""


def swapped_inside(log: str) -> bool:
    """OpenVINO moves a model from its NPU to its own CPU device while it stays the session's provider."""
    return "Falling back to OV CPU" in log
