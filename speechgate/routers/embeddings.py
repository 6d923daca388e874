"""OpenAI's embeddings route."""

import base64
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import BeforeValidator, PositiveInt

from speechgate.routers.common import JsonBody, Text, TheGateway, TheRecord, encoder_reply

router = APIRouter(tags=["Retrieval"])


def _texts(value: Any) -> Any:
    if isinstance(value, str):
        return [value]
    if not isinstance(value, list):
        raise ValueError("it must be a string or a list of strings")
    if value and isinstance(value[0], int | list):
        raise ValueError(
            "token ids are not supported, so send text "
            "(in LangChain, set check_embedding_ctx_length=False)"
        )
    return value


class EmbeddingsBody(JsonBody):
    input: Annotated[list[Text], BeforeValidator(_texts, json_schema_input_type=str | list[str])]
    model: str | None = None
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: PositiveInt | None = None


@router.post("/v1/embeddings")
async def embeddings(body: EmbeddingsBody, gateway: TheGateway, record: TheRecord) -> Response:
    """Embed one text or several."""
    encoded = await gateway.embed(record, body.model, body.input, body.dimensions)
    vectors: list[Any] = list(encoded.values)
    if body.encoding_format == "base64":
        vectors = [base64.b64encode(row.astype("<f4").tobytes()).decode() for row in vectors]
    reply = {
        "object": "list",
        "model": record.model,
        "data": [
            {"object": "embedding", "index": index, "embedding": vector}
            for index, vector in enumerate(vectors)
        ],
        "usage": {"prompt_tokens": record.tokens, "total_tokens": record.tokens},
    }
    return encoder_reply(reply, encoded.truncated)
