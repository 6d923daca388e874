"""Gets an embedder or a cross-encoder onto the disk, and decides what can run it."""

import re
from collections.abc import Mapping
from pathlib import Path

from speechgate.core.errors import StartupError
from speechgate.engines.retrieval import convert, modernbert, pooling
from speechgate.engines.weights.checkpoint import read_json
from speechgate.engines.weights.hub import fetch, fetch_checkpoint

_E5 = re.compile(r"(^|[/_-])m?e5-(small|base|large)(?!.*instruct)", re.IGNORECASE)


def fetch_description(model: str, rerank: bool) -> Path:
    """Download only the config and tokenizer files, so that an unsupported model fails quickly."""

    def complete(folder: Path) -> bool:
        # Another program's download may have left out the files that say how to pool.
        modules = read_json(folder / "modules.json", optional=True)
        paths = [each["path"] for each in modules if pooling.kind(each) != "Normalize"]
        configs = all((folder / path / "config.json").is_file() for path in paths or [""])
        return configs and (rerank or bool(modules))

    folder = fetch(model, ["*.json", "vocab.txt", "merges.txt"], complete)
    if not (folder / "modules.json").is_file():
        read_json(folder / "config.json")
    return folder


def fetch_weights(model: str, description: Path, *more: str) -> Path:
    """Download the weights of the encoder and of later modules, and the files that match `more`."""
    modules = read_json(description / "modules.json", optional=True)
    paths = [each["path"] for each in modules if each["path"]]
    patterns = [f"{path}/*" for path in paths] + list(more)
    dense = [each["path"] for each in modules if pooling.kind(each) == "Dense"]

    def complete(folder: Path) -> bool:
        return all(any((folder / path).glob("*model.*")) for path in dense)

    if patterns:
        description = fetch(model, patterns, complete)
    return fetch_checkpoint(model) if (description / "config.json").is_file() else description


def has_own_code(folder: Path) -> bool:
    modules = read_json(folder / "modules.json", optional=True)
    custom = any(not each["type"].startswith("sentence_transformers.") for each in modules)
    return custom or "auto_map" in read_json(folder / "config.json", optional=True)


def is_modernbert(folder: Path) -> bool:
    return bool(read_json(folder / "config.json", optional=True).get("model_type") == "modernbert")


def why_torch(folder: Path, rerank: bool) -> str | None:
    """Why the model needs sentence-transformers; None if one of our own engines can run it."""
    config = read_json(folder / "config.json", optional=True)
    if has_own_code(folder):
        return "it has code of its own"
    family = modernbert if is_modernbert(folder) and not rerank else convert
    for setting, supported in family.SUPPORTED.items():
        if config.get(setting) not in supported:
            return f"its {setting} is {config.get(setting)!r}"
    if not any((folder / name).is_file() for name in ("tokenizer.json", "vocab.txt", "merges.txt")):
        return "it has no tokenizer.json"
    for module in read_json(folder / "modules.json", optional=True):
        if pooling.kind(module) != "Transformer" and (
            rerank or not pooling.can_run(folder, module)
        ):
            return f"its {pooling.kind(module)} module is of a special kind"
    return None


def require_classifier(folder: Path) -> None:
    """Reject a model with no classifier, since sentence-transformers would add a random one."""
    classes = read_json(folder / "config.json", optional=True).get("architectures") or []
    scores = any(re.search("SequenceClassification|CausalLM|Ranking", name) for name in classes)
    saved = read_json(folder / "config_sentence_transformers.json", optional=True)
    if classes and not scores and saved.get("model_type") != "CrossEncoder":
        raise StartupError("it has no classifier, so it is not a cross-encoder")


def read_prompts(model: str, folder: Path, configured: Mapping[str, str]) -> dict[str, str]:
    """The prompts to put before a query, a document, and (under "") a text of no stated type."""
    settings = read_json(folder / "config_sentence_transformers.json", optional=True)
    prompts = settings.get("prompts") or {}
    default = prompts.get(settings.get("default_prompt_name")) or ""
    if _E5.search(model) and not any(prompts.values()):  # E5 gives its prompts only in its README
        prompts = {"query": "query: ", "passage": "passage: "}
    documents = (prompts[name] for name in ("document", "passage", "corpus") if prompts.get(name))
    query = prompts.get("query", default) or ""
    document = next(documents, prompts.get("document", default) or "")
    return {"": default, "query": query, "document": document, **configured}
