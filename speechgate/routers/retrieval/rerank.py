"""The rerank routes.

One reply format suits Cohere, Jina and vLLM clients. A request with `texts` in place of `documents`
comes from a Text Embeddings Inference (TEI) client, and gets TEI's format. Infinity's format has a
path of its own, because its requests look the same as vLLM's.
"""

from functools import cached_property
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Request, Response
from pydantic import BeforeValidator, Field, NonNegativeInt, PlainValidator, PositiveInt

from speechgate.core.errors import InvalidRequestError, quoted
from speechgate.core.retrieval.encoder import TokenizerOptions
from speechgate.core.retrieval.pipeline import RerankRequest
from speechgate.routers.http.dependencies import GatewayDep, RecordDep
from speechgate.routers.http.json_body import JsonBody, JsonRoute
from speechgate.routers.http.schemas import ok_response
from speechgate.routers.retrieval.reply import ROWS, Ranking, TeiRanked, json_reply, usage

router = APIRouter(
    tags=["Retrieval"], route_class=JsonRoute, responses=ok_response(Ranking | list[TeiRanked])
)

_INFINITY_PATH = "/infinity/rerank"


def _document(document: Any) -> dict[str, Any]:
    if not isinstance(document, str | dict):
        raise ValueError("a document is a string, or an object with a 'text' string")
    return {"text": document} if isinstance(document, str) else document


def _lower(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else value


Document = Annotated[
    dict[str, Any], PlainValidator(_document, json_schema_input_type=str | dict[str, Any])
]


class RerankBody(JsonBody):
    query: str
    documents: Annotated[list[Document], Field(fail_fast=True)] | None = None
    model: str | None = None
    top_n: NonNegativeInt = 0
    return_documents: bool = False
    rank_fields: list[str] = Field(["text"], min_length=1, max_length=100, fail_fast=True)
    raw_scores: bool = False
    truncate: bool | None = None
    max_tokens_per_doc: PositiveInt | None = None
    use_activation: Annotated[bool, Field(description="vLLM: false gives raw scores")] = True
    texts: Annotated[list[str], Field(fail_fast=True)] | None = Field(
        None, description="TEI: the documents"
    )
    return_text: bool = False
    truncation_direction: Annotated[Literal["right", "left"], BeforeValidator(_lower)] | None = None

    @cached_property
    def document_texts(self) -> list[str]:
        fields = [*dict.fromkeys(self.rank_fields)]  # repeats would multiply the size of the text
        return [_document_text(at, each, fields) for at, each in enumerate(self.documents or [])]

    def model_post_init(self, context: Any) -> None:
        _ = self.document_texts  # a large body is validated on a thread, so join its texts now


@router.post("/rerank")
@router.post("/v1/rerank")
@router.post("/v2/rerank")
@router.post(_INFINITY_PATH)
async def rerank(
    body: RerankBody, http: Request, gateway: GatewayDep, record: RecordDep
) -> Response:
    """Order documents by their relevance to a query, best first."""
    if not body.query or body.query.isspace():
        raise InvalidRequestError("'query' is empty; send the text to rank by.", param="query")
    if (body.documents is None) == (body.texts is None):
        problem = "is required" if body.texts is None else "and 'texts' are both given; send one"
        raise InvalidRequestError(f"'documents' {problem}.", param="documents")
    tei = body.texts is not None
    texts = body.texts or body.document_texts
    truncate = body.truncate
    if truncate is None and body.truncation_direction and not body.max_tokens_per_doc:
        truncate = True  # the caller has asked for one end of each document to be kept
    options = TokenizerOptions(
        query=body.query,
        truncate=truncate,
        max_tokens=body.max_tokens_per_doc,
        keep_end=body.truncation_direction == "left",
        param="texts" if tei else "documents",
    )
    request = RerankRequest(texts, options, body.top_n, body.raw_scores or not body.use_activation)
    ranked = await gateway.rerank(record, body.model, request)
    score, bare = "score" if tei else "relevance_score", http.scope["path"].endswith(_INFINITY_PATH)

    def row(index: int) -> dict[str, Any]:
        result, text = {"index": index, score: ranked.values[index]}, texts[index]
        if body.return_documents or body.return_text:
            result |= {"text": text} if tei else {"document": text if bare else {"text": text}}
        return result

    reply = {
        "id": record.id,
        "model": ranked.model,
        "results": ROWS,
        "usage": usage(ranked),
        "meta": {"tokens": {"input_tokens": ranked.token_count}},
    }
    return json_reply(ROWS if tei else reply, map(row, ranked.ranking), ranked)


def _document_text(index: int, document: dict[str, Any], fields: list[str]) -> str:
    """Join the document's `rank_fields`, which is how Cohere's v1 API ranks an object."""
    if missing := [name for name in fields if not isinstance(document.get(name), str)]:
        raise InvalidRequestError(
            f"'documents[{index}]' is invalid: it has no {quoted(missing[0])} string.",
            param="documents",
        )
    return "\n".join(document[name] for name in fields)
