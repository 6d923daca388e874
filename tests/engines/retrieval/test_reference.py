"""The gateway's numbers against sentence-transformers', computed in the same run."""

import json

import numpy as np
import pytest

from benchmarks.harness.server import only, serve
from speechgate.engines.weights.hub import fetch, fetch_checkpoint

pytestmark = pytest.mark.slow

QUERY = "How does a wing stall?"
TEXTS = [
    "A wing stalls when the air leaves its upper surface.",
    "",
    "  Padded,\ttabbed\nand CAPITAL  ",
    "Ça va très bien, Grüße! 北京は大きい 🙂 Привет, as a phrase book would have it",
    "A [SEP] and a </s> in the text",
    "Boundary layers thicken along the chord. " * 200,
]


def assert_embeds_alike(model, *flags):
    from sentence_transformers import SentenceTransformer

    reference = SentenceTransformer(str(model), device="cpu", model_kwargs={"dtype": "float32"})
    with serve(*flags or only(embedding=model)) as server:

        def embed(texts, **fields):
            body = {"input": texts, "truncate": True} | fields
            reply = server.http.post("/v1/embeddings", json=body)
            return np.array([each["embedding"] for each in reply.raise_for_status().json()["data"]])

        cases = [(embed(TEXTS), reference.encode(TEXTS))]
        cases.append((np.concatenate([embed(text) for text in TEXTS]), cases[0][0]))
        if any(reference.prompts.values()):
            cases.append((embed(TEXTS, input_type="query"), reference.encode_query(TEXTS)))
            cases.append((embed(TEXTS, input_type="document"), reference.encode_document(TEXTS)))
    for ours, theirs in cases:
        # A cosine of 0.9999 allows 0.014, and says nothing about the length.
        assert (np.linalg.norm(ours - theirs, axis=1) / np.linalg.norm(theirs, axis=1)).max() < 1e-3


def assert_ranks_alike(model):
    from sentence_transformers import CrossEncoder

    pairs = [(QUERY, text) for text in TEXTS]
    expected = CrossEncoder(str(model), device="cpu").predict(pairs, activation_fn=lambda x: x)
    with serve(*only(rerank=model)) as server:
        body = {"query": QUERY, "texts": TEXTS, "raw_scores": True, "truncate": True}
        results = server.http.post("/rerank", json=body).raise_for_status().json()
    scores = [each["score"] for each in sorted(results, key=lambda each: each["index"])]
    assert np.ptp(expected) > 0.05
    assert scores == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(
    "model",
    [
        "sentence-transformers/all-MiniLM-L6-v2",
        "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
        "intfloat/e5-small-v2",
        "sentence-transformers/all-mpnet-base-v2",
        "ibm-granite/granite-embedding-97m-multilingual-r2",
    ],
)
def test_published_embedders_match(model):
    assert_embeds_alike(model)


def test_the_default_reranker_matches():
    assert_ranks_alike("cross-encoder/ms-marco-MiniLM-L6-v2")


def generated(folder, name, head=False):
    """A small model with the given model's architecture and tokenizer, and random weights."""
    import torch
    import transformers

    torch.manual_seed(0)
    source = fetch(name, ["*.json", "*.txt"], lambda folder: (folder / "config.json").is_file())
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    config = transformers.AutoConfig.from_pretrained(
        source, **sizes, intermediate_size=64, initializer_range=0.2, num_labels=1
    )
    kind = transformers.AutoModelForSequenceClassification if head else transformers.AutoModel
    kind.from_config(config).save_pretrained(folder)
    transformers.AutoTokenizer.from_pretrained(source).save_pretrained(folder)
    return folder


FAMILIES = ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"]


@pytest.mark.parametrize("name", [*FAMILIES, "sentence-transformers/all-mpnet-base-v2"])
def test_cross_encoders_of_each_family_match(tmp_path, name):
    assert_ranks_alike(generated(tmp_path, name, head=True))


@pytest.mark.parametrize(
    ("name", "modes", "runtime"),
    [
        (FAMILIES[0], ["cls", "max", "mean_sqrt_len_tokens"], "auto"),
        (FAMILIES[1], ["weightedmean", "lasttoken", "mean"], "auto"),
        (FAMILIES[0], ["mean"], "torch"),
    ],
)
def test_pooling_dense_layers_length_and_prompts_are_read_from_the_files(
    tmp_path, name, modes, runtime
):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    stack = [
        modules.Transformer(str(generated(tmp_path / "base", name)), max_seq_length=100),
        modules.Pooling(32, modes, include_prompt="cls" in modes),
        modules.Dense(32 * len(modes), 16),
        modules.Normalize(),
    ]
    prompts = {"query": "Find this: ", "document": "Text: ", "topic": "Topic: "}
    model = SentenceTransformer(modules=stack, prompts=prompts, default_prompt_name="topic")
    model.save(str(tmp_path / "model"))
    (config := tmp_path / "speechgate.toml").write_text(
        f'[[embedding]]\nmodel = "model"\nruntime = "{runtime}"'
    )
    off = ("--stt=none", "--tts=none", "--rerank=none")
    assert_embeds_alike(tmp_path / "model", *off, f"--config={config}")


def test_a_folder_with_only_a_vocabulary_and_no_modules_matches(tmp_path):
    source = fetch_checkpoint("sentence-transformers/all-MiniLM-L6-v2")
    for name in ("config.json", "model.safetensors", "vocab.txt"):
        (tmp_path / name).symlink_to(source / name)
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"do_lower_case": False}))
    assert_embeds_alike(tmp_path)
