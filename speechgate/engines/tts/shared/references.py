"""A [tts.references.NAME] table: a recording of a voice to clone."""

from speechgate.engines.tables import Name, Table


class Reference(Table):
    audio: Name
    """A path, on the machine where the model runs."""
    text: str = ""
    language: Name | None = None
