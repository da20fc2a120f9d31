"""A question about a symptom, and how several are put in turn."""

from __future__ import annotations

from collections.abc import Callable, Iterable

from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.model.reading import Symptom

Question = Callable[[Symptom, DiagnosisContext], "Finding | None"]


def first_answer(answers: Iterable[Question]) -> Question:
    """One symptom has many causes: each answer either recognises its own or passes."""

    def question(symptom: Symptom, case: DiagnosisContext) -> Finding | None:
        return next(filter(None, (answer(symptom, case) for answer in answers)), None)

    return question
