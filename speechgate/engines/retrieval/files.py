"""Gets an embedder or a cross-encoder onto the disk, and decides what can run it."""

import re
from collections.abc import Mapping
from pathlib import Path

from speechgate.core.errors import StartupError
from speechgate.engines.retrieval import convert, modernbert, pooling
from speechgate.engines.weights.checkpoint import read_json
from speechgate.engines.weights.hub import fetch, fetch_checkpoint

_E5 = re.compile(r"(^|[/_-])m?e5-(small|base|large)(?!.*instruct)", re.IGNORECASE)
_TOKENIZERS = ("tokenizer.json", "vocab.txt", "merges.txt")


class Description:
    """Downloads only the config and tokenizer files, so that an unsupported model fails quickly."""

    def __init__(self, model: str, reranks: bool) -> None:
        def complete(folder: Path) -> bool:
            # Another program's download may have left out the files that say how to pool.
            modules = read_json(folder / "modules.json", optional=True)
            paths = [each["path"] for each in modules if pooling.kind(each) != "Normalize"]
            configs = all((folder / path / "config.json").is_file() for path in paths or [""])
            return configs and (reranks or bool(modules))

        folder = fetch(model, ["*.json", "vocab.txt", "merges.txt"], complete)
        self._model, self._reranks, self._root = model, reranks, folder
        self._modules = read_json(folder / "modules.json", optional=True)
        self._config = read_json(folder / "config.json", optional=bool(self._modules))
        self._settings = read_json(folder / "config_sentence_transformers.json", optional=True)
        self.is_modernbert = self._config.get("model_type") == "modernbert"
        self.has_own_code = "auto_map" in self._config or any(
            not each["type"].startswith("sentence_transformers.") for each in self._modules
        )

    def fetch_weights(self, *more: str) -> Path:
        """Download the weights of the encoder and later modules, and files that match `more`."""
        patterns = [f"{each['path']}/*" for each in self._modules if each["path"]] + list(more)
        dense = [each["path"] for each in self._modules if pooling.kind(each) == "Dense"]

        def complete(folder: Path) -> bool:
            return all(any((folder / path).glob("*model.*")) for path in dense)

        folder = fetch(self._model, patterns, complete) if patterns else self._root
        return fetch_checkpoint(self._model) if (folder / "config.json").is_file() else folder

    def why_torch(self) -> str | None:
        """Why the model needs sentence-transformers; None if one of our own engines can run it."""
        if self.has_own_code:
            return "it has code of its own"
        family = modernbert if self.is_modernbert and not self._reranks else convert
        for setting, supported in family.SUPPORTED.items():
            if self._config.get(setting) not in supported:
                return f"its {setting} is {self._config.get(setting)!r}"
        if not any((self._root / name).is_file() for name in _TOKENIZERS):
            return "it has no tokenizer.json"
        for module in self._modules:
            kind = pooling.kind(module)
            if kind != "Transformer" and (self._reranks or not pooling.can_run(self._root, module)):
                return f"its {kind} module is of a special kind"
        return None

    def require_classifier(self) -> None:
        """Reject a model with no classifier, since sentence-transformers would add a random one."""
        classes = self._config.get("architectures") or []
        scores = any(re.search("SequenceClassification|CausalLM|Ranking", name) for name in classes)
        if classes and not scores and self._settings.get("model_type") != "CrossEncoder":
            raise StartupError("it has no classifier, so it is not a cross-encoder")

    def prompts(self, configured: Mapping[str, str]) -> dict[str, str]:
        """What to put before a query, a document, and (under "") a text of no stated type."""
        prompts = self._settings.get("prompts") or {}
        default = prompts.get(self._settings.get("default_prompt_name")) or ""
        if _E5.search(self._model) and not any(prompts.values()):  # E5's are only in its README
            prompts = {"query": "query: ", "passage": "passage: "}
        documents = filter(None, map(prompts.get, ("document", "passage", "corpus")))
        query = prompts.get("query", default) or ""
        document = next(documents, prompts.get("document", default) or "")
        return {"": default, "query": query, "document": document, **configured}
