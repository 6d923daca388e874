"""Embeddings and rerank over HTTP against sentence-transformers in process. Needs the torch extra.

python -m benchmarks.retrieval --data FOLDER speed quality

`abstracts` is the first part of `speed` alone.
"""

import asyncio
import base64
import csv
import json
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import httpx
import numpy as np
from scipy.stats import spearmanr
from sentence_transformers import CrossEncoder, SentenceTransformer

from benchmarks.data import data_file, parser
from benchmarks.harness.server import Server, only, serve
from benchmarks.stats import spread
from speechgate.core.retrieval.encoder import TokenizerOptions
from speechgate.engines.retrieval.encoder import load_tokenizer
from speechgate.engines.weights.hub import fetch_checkpoint

EMBEDDER, RERANKER = "sentence-transformers/all-MiniLM-L6-v2", "cross-encoder/ms-marco-MiniLM-L6-v2"

Embed = Callable[[Sequence[str]], np.ndarray]


class Datasets:
    """The Cranfield collection and the test split of the STS Benchmark."""

    def __init__(self, root: Path | None) -> None:
        def lines(name: str) -> list[str]:
            return data_file(root, f"text/{name}").read_text("utf-8").splitlines()

        self.corpus = [json.loads(line) for line in lines("cranfield/corpus.jsonl")]
        self.queries = [json.loads(line) for line in lines("cranfield/queries.jsonl")]
        self.abstracts = [row["text"] for row in self.corpus]
        self.relevant: defaultdict[str, set[str]] = defaultdict(set)
        for query, document, label in map(str.split, lines("cranfield/qrels.tsv")):
            if label == "1":
                self.relevant[query].add(document)
        self.sts = list(csv.reader(lines("stsb-en-test.csv")))


def embed(
    http: httpx.Client, texts: Sequence[str], route: str = "/v1/embeddings", **fields: bool
) -> np.ndarray:
    body = {"input": texts, "encoding_format": "base64", **fields}
    rows = http.post(route, json=body).raise_for_status().json()["data"]
    return np.array([np.frombuffer(base64.b64decode(row["embedding"]), "<f4") for row in rows])


def rerank(http: httpx.Client, query: str, documents: Sequence[str], **fields: bool) -> None:
    body = {"query": query, "documents": documents, **fields}
    http.post("/rerank", json=body).raise_for_status()


def embed_singly(url: httpx.URL, texts: Sequence[str], route: str = "/v1/embeddings") -> None:
    """16 clients send one text per request, on bare sockets: httpx would use a third of the CPU."""

    async def client(share: Sequence[str]) -> None:
        reader, writer = await asyncio.open_connection(url.host, url.port)
        for text in share:
            body = json.dumps({"input": text, "encoding_format": "base64"})
            head = f"POST {route} HTTP/1.1\r\nhost: x\r\ncontent-type: application/json\r\n"
            writer.write(f"{head}content-length: {len(body)}\r\n\r\n{body}".encode())
            reply = (await reader.readuntil(b"\r\n\r\n")).lower()
            assert reply.startswith(b"http/1.1 200")
            await reader.readexactly(int(reply.split(b"content-length:")[1].split()[0]))
        writer.close()

    async def clients() -> None:
        await asyncio.gather(*(client(texts[index::16]) for index in range(16)))

    asyncio.run(clients())


@contextmanager
def int8_server() -> Iterator[Server]:
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "speechgate.toml")
        config.write_text(f'[[embedding]]\nmodel = "{EMBEDDER}"\nprecision = "int8"')
        with serve("--stt=none", "--tts=none", "--rerank=none", f"--config={config}") as server:
            yield server


def compare_throughput(
    name: str, texts: Sequence[str], **systems: Callable[[Sequence[str]], object]
) -> None:
    """The median of three interleaved rounds. Ratios are relative to the first system."""
    seconds = defaultdict(list)
    for _ in range(3):
        for system, work in systems.items():
            time.sleep(0.3)
            began = time.perf_counter()
            work(texts)
            seconds[system].append(time.perf_counter() - began)
    rates = {system: len(texts) / np.median(each) for system, each in seconds.items()}
    first = next(iter(rates.values()))
    figures = (f"{system} {rate:.0f}/s, {rate / first:.2f}x" for system, rate in rates.items())
    print(name, *figures, sep="; ")


def windows(model: str, texts: Sequence[str], query: str | None = None) -> list[str]:
    """The parts into which the gateway cuts the texts."""
    tokenizer = load_tokenizer(fetch_checkpoint(model), positions=512)
    return [
        each.texts[-1] for each in tokenizer.windows(texts, TokenizerOptions(query=query)) if each
    ]


def abstracts(data: Datasets, http: httpx.Client, model: SentenceTransformer) -> None:
    """Both sides read the same tokens. Stock truncates, so for whole texts it gets the windows."""
    texts = data.abstracts[:300]
    parts = windows(EMBEDDER, texts)
    whole = partial(embed, http)
    compare_throughput(
        "abstracts, whole", texts, stock=lambda _: model.encode(parts), gateway=whole
    )
    compare_throughput(
        "abstracts, truncated", texts, stock=model.encode, gateway=partial(whole, truncate=True)
    )

    def predict(texts: Sequence[str]) -> object:
        return cross.predict([(query, text) for text in texts])

    cross, query = CrossEncoder(RERANKER, device="cpu"), data.queries[0]["text"]
    texts = data.abstracts[:200]
    parts = windows(RERANKER, texts, query)
    whole_rerank = partial(rerank, http, query)
    compare_throughput("rerank, whole", texts, stock=lambda _: predict(parts), gateway=whole_rerank)
    compare_throughput(
        "rerank, truncated", texts, stock=predict, gateway=partial(whole_rerank, truncate=True)
    )


def speed(
    data: Datasets, http: httpx.Client, model: SentenceTransformer, infinity: str | None
) -> None:
    sentences = [row[0] for row in data.sts]
    other = httpx.Client(base_url=infinity, timeout=600) if infinity else None
    with int8_server() as int8:
        systems = {"gateway": partial(embed, http), "int8": partial(embed, int8.http)}
        systems |= {"infinity": partial(embed, other, route="/embeddings")} if other else {}
        compare_throughput("sentences", sentences, stock=model.encode, **systems)
        systems = {"gateway": partial(embed_singly, http.base_url)}
        systems |= (
            {"infinity": partial(embed_singly, other.base_url, route="/embeddings")}
            if other
            else {}
        )
        compare_throughput(
            "16 clients",
            sentences[:640],
            stock=lambda texts: [*map(model.encode, texts)],
            **systems,
        )

        with ThreadPoolExecutor() as pool:
            job, waits = pool.submit(embed, http, (data.abstracts * 2)[:2048]), []
            while time.sleep(0.2) or not job.done():
                began = time.perf_counter()
                embed(http, [data.queries[len(waits) % len(data.queries)]["text"]])
                waits.append(time.perf_counter() - began)
        print(f"a query beside {len(job.result())} documents: {spread(waits)}")


def scores(data: Datasets, encode: Embed, corpus: np.ndarray) -> str:
    def unit(rows: np.ndarray) -> np.ndarray:
        return rows / np.linalg.norm(rows, axis=1, keepdims=True)

    left, right = (unit(encode([row[side] for row in data.sts])) for side in (0, 1))
    spearman = spearmanr((left * right).sum(axis=1), [float(row[2]) for row in data.sts]).statistic
    similarity = unit(encode([row["text"] for row in data.queries])) @ unit(corpus).T
    discounts, gains = 1 / np.log2(np.arange(2, 12)), []
    for query, row in zip(data.queries, similarity, strict=True):
        wanted = data.relevant[query["id"]]
        hits = [data.corpus[index]["id"] in wanted for index in np.argsort(-row)[:10]]
        gains.append(discounts @ hits / discounts[: len(wanted)].sum())
    return f"STS-B {spearman:.4f}, nDCG@10 {np.mean(gains):.4f}"


def quality(data: Datasets) -> None:
    model = SentenceTransformer(EMBEDDER, device="cpu")
    reference = model.encode(data.abstracts)
    fits = [len(ids) <= model.max_seq_length for ids in model.tokenizer(data.abstracts).input_ids]
    print(f"sentence-transformers: {scores(data, model.encode, reference)}")
    with serve(*only(embedding=EMBEDDER)) as server, int8_server() as int8:
        for name, each in (("gateway", server), ("int8", int8)):
            corpus = embed(each.http, data.abstracts)
            cosines = (corpus * reference).sum(axis=1)[fits]
            closeness = (
                f"within the window, cosine mean {cosines.mean():.6f}, min {cosines.min():.6f}"
            )
            print(f"{name}: {scores(data, partial(embed, each.http), corpus)}, {closeness}")


def main() -> None:
    flags = parser(__doc__)
    flags.add_argument("parts", nargs="+", choices=["abstracts", "speed", "quality"])
    flags.add_argument("--infinity", metavar="URL", help="an infinity-emb server with the embedder")
    args = flags.parse_args()
    data = Datasets(args.data)
    if {"abstracts", "speed"} & {*args.parts}:
        model = SentenceTransformer(EMBEDDER, device="cpu")
        with serve(*only(embedding=EMBEDDER, rerank=RERANKER)) as server:
            abstracts(data, server.http, model)
            if "speed" in args.parts:
                speed(data, server.http, model, args.infinity)
    if "quality" in args.parts:
        quality(data)


if __name__ == "__main__":
    main()
