"""Whether a cell's earlier result still stands."""

from pathlib import Path

from runner.config.settings import AFTER_THE_RUN
from runner.hashing import hash_value
from runner.pipeline.workshop import Workshop
from runner.records.record import EARLIER, LOG, RESULT, Record


class Unchanged(Exception):
    """Ends a resumed cell, whose earlier result is kept."""


def stop_if_unchanged(shop: Workshop, inputs: object) -> None:
    """`inputs` is what decides the result besides the settings and what the record has hashed."""
    record, settings = shop.record, shop.settings
    decisive = {key: value for key, value in record.settings.items() if key.partition(".")[0] not in AFTER_THE_RUN}
    searched = settings.budget if "quant.scheme" in decisive else None
    given = [settings.quant.depends_on(), settings.quant.libraries(), settings.backend.depends_on()]
    record.fingerprint = hash_value([decisive, searched, record.hashes, record.versions, given, inputs])
    if shop.earlier and shop.earlier.fingerprint == record.fingerprint:
        raise Unchanged
    set_aside(shop.earlier)
    shop.earlier = None


def set_aside(earlier: Record | None) -> None:
    """The record goes first, so that a kill leaves no record without its files."""
    if earlier is not None:
        folder = Path(earlier.folder)
        (target := folder / EARLIER / earlier.id).mkdir(parents=True, exist_ok=True)
        for path in sorted(folder.iterdir(), key=lambda path: path.name != RESULT):
            if path.name not in (EARLIER, LOG):
                path.replace(target / path.name)
