"""Rerank, with one reply that suits Cohere, Jina and vLLM clients."""

from typing import Annotated, Any, Literal

import numpy as np
from fastapi import APIRouter, Response
from pydantic import BeforeValidator, NonNegativeInt

from speechgate.core.errors import InvalidRequestError
from speechgate.routers.common import JsonBody, Text, TheGateway, TheRecord, encoder_reply

router = APIRouter(tags=["Retrieval"])


def _document_text(document: Any) -> Any:
    text = document.get("text") if isinstance(document, dict) else document
    if not isinstance(text, str):
        raise ValueError("a document is a string, or an object with a 'text' string")
    return text


class RerankBody(JsonBody):
    query: Text
    documents: list[Annotated[Text, BeforeValidator(_document_text)]]
    model: str | None = None
    top_n: NonNegativeInt = 0
    return_documents: bool = False
    rank_fields: list[Literal["text"]] | None = None


@router.post("/rerank")
@router.post("/v1/rerank")
@router.post("/v2/rerank")
async def rerank(body: RerankBody, gateway: TheGateway, record: TheRecord) -> Response:
    """Order documents by their relevance to a query, best first."""
    if not body.query.strip():
        raise InvalidRequestError("'query' is empty; send the text to rank by.", param="query")
    scored = await gateway.rerank(record, body.model, body.query, body.documents)
    results = []
    for index in np.argsort(-scored.values, kind="stable").tolist()[: body.top_n or None]:
        document = {"document": {"text": body.documents[index]}} if body.return_documents else {}
        results.append({"index": index, "relevance_score": scored.values[index], **document})
    reply = {
        "id": record.id,
        "model": record.model,
        "results": results,
        "usage": {"prompt_tokens": record.tokens, "total_tokens": record.tokens},
        "meta": {"tokens": {"input_tokens": record.tokens}},
    }
    return encoder_reply(reply, scored.truncated)
