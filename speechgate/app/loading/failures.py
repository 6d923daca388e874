"""Words the failure to download or load a model."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from speechgate.app.loading.plan import PlannedModel
from speechgate.core.device_errors import is_out_of_memory
from speechgate.core.errors import GatewayError, StartupError, WrongAnswerError

log = logging.getLogger(__name__)

_ADVICE = "Use a smaller model or batch_size, an int8 precision, or the CPU"


@contextmanager
def reported(model: PlannedModel, optional: bool = False) -> Iterator[None]:
    """Give any failure as a start-up error that names the model, or as a warning if `optional`."""
    try:
        yield
    except Exception as error:
        message = f"Cannot load the {model.task} model {model.settings.model}: {reason(error)}."
        if not optional:
            raise StartupError(message) from error
        log.warning("%s %s", message, model.settings.without_default)


def reason(error: Exception) -> str:
    text = " ".join(str(error).split()).rstrip(".")
    if is_out_of_memory(error) and _ADVICE not in text:  # a trial load has already added it
        return f"{text}. {_ADVICE}"
    known = isinstance(error, StartupError | GatewayError | WrongAnswerError | ArithmeticError)
    return text if known else f"{type(error).__name__}: {text}"
