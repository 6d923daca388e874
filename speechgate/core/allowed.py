"""Narrows the models to those that a key may use."""

from collections.abc import Sequence
from contextlib import suppress

from speechgate.core.errors import ForbiddenError, ModelNotFoundError, quoted
from speechgate.core.models import ModelTask, N, find
from speechgate.core.requests.keys import Key


def allowed(key: Key, models: Sequence[N]) -> list[N]:
    """Each name in a key's `models` allows the model that a request with that name would get."""
    if key.models is None:
        return [*models]
    named = []
    for task in {model.task for model in models}:
        for name in key.models:
            with suppress(ModelNotFoundError):
                named.append(find(models, name, task))
    return [model for model in models if model in named]


def find_allowed(key: Key, models: Sequence[N], name: str | None, *tasks: ModelTask) -> N:
    """Like `find`, except that a task's default is its first model that the key may use."""
    usable = allowed(key, models)
    advice = f"The key {key.name!r} has these models: {', '.join(key.models or ['none'])}."
    try:
        found = find(models, name, *tasks)
    except ModelNotFoundError:
        if len(usable) == len(models):
            raise
        # The usual message would list models that this key is not shown.
        raise ModelNotFoundError(
            f"The model {quoted(name or '')} is not served here. {advice}", param="model"
        ) from None
    if found in usable:
        return found
    is_named = found.is_named(name)
    if not is_named and (others := [model for model in usable if model.task is found.task]):
        return others[0]
    what = f"The model {quoted(name)} is not" if name and is_named else f"No {found.task} model is"
    raise ForbiddenError(f"{what} allowed. {advice}", param="model", code="model_not_allowed")
