"""What a student may score once it is trained. These guesses choose among students, and are never reported."""

from boardfit.search.context import Search
from boardfit.search.preflight import Original
from boardfit.search.students import Student, score_of

_REGAINED = 0.55
"""The share of its distance from the teacher that a refitted student makes up in a few minutes."""


def ceiling(search: Search, original: Original, size: int | None) -> float:
    """The teacher's merit at that input size, which is as far as distillation leads."""
    if size is None:
        return original.selection.merit
    return score_of(search, original.student.model_copy(update={"size": size}), original.selection.samples).merit


def prospect(search: Search, original: Original, student: Student) -> float:
    """By its score alone, a light cut at a small input would beat a deep cut that has more to regain."""
    now = score_of(search, student, original.selection.samples).merit
    return now + _REGAINED * max(0.0, ceiling(search, original, student.size) - now)
