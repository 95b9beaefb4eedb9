"""What training and tuning keep beside a model's file."""

import re
import shutil
from contextlib import suppress
from pathlib import Path

from gcvqae.support.places import Place, beside

STUDY_MARK, _MARK_PLACE = b"gcvq", slice(68, 72)  # SQLite's application id, which tells a study from any other database
_JOB_FOLDER = re.compile("gcvqae-[0-9a-f]{16}")


def checkpoints_of(model: Place) -> Path:
    return beside(model, ".checkpoints")


def study_of(model: Place) -> Path:
    return beside(model, ".study")


def interrupted_of(model: Place) -> Place:
    return model.with_name(f"{model.stem}.interrupted{model.suffix}")


def job_folder(checkpoints: Path, job: str) -> Path:
    return checkpoints / f"gcvqae-{job[:16]}"


def is_study(header: bytes) -> bool:
    return header.startswith(b"SQLite format 3") and header[_MARK_PLACE] == STUDY_MARK


def remove_checkpoints_and_study(model: Place) -> list[Path]:
    """Only what is ours goes. Returns what went."""
    folder, study, removed = checkpoints_of(model), study_of(model), []
    for entry in sorted(folder.iterdir()) if folder.is_dir() else ():
        if _JOB_FOLDER.fullmatch(entry.name) and entry.is_dir():
            shutil.rmtree(entry)
            removed.append(entry)
    with suppress(OSError):
        folder.rmdir()
    if study.is_file():
        with study.open("rb") as file:
            header = file.read(100)
        if is_study(header):
            study.unlink()
            study.with_name(f"{study.name}-journal").unlink(missing_ok=True)
            removed.append(study)
    return removed
