"""OpenAI's embeddings route."""

import base64
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Response
from pydantic import PlainValidator, PositiveInt

from speechgate.core.retrieval.pipeline import EmbedRequest
from speechgate.routers.http.dependencies import GatewayDep, RecordDep
from speechgate.routers.http.json_body import JsonBody, JsonRoute, types_in
from speechgate.routers.http.schemas import ok_response
from speechgate.routers.retrieval.reply import ROWS, Embeddings, json_reply, usage

router = APIRouter(tags=["Retrieval"], route_class=JsonRoute)


def _parse_inputs(value: Any) -> Any:
    """Normalize `input` to a list of strings or a list of token id lists."""
    kinds = types_in(value) if isinstance(value, list) else None
    if isinstance(value, str) or kinds == {int}:
        value, kinds = [value], {type(value)}
    if kinds is not None and kinds <= {str}:
        return value
    if kinds == {list} and all(types_in(row) <= {int} for row in value):
        return value
    detail = ""
    if kinds and str in kinds:
        index = next(index for index, each in enumerate(value) if not isinstance(each, str))
        detail = f", and input[{index}] is not a string"
    raise ValueError(f"it must be a string, a list of strings, or lists of token ids{detail}")


Inputs = str | list[str] | list[int] | list[list[int]]


class EmbeddingsBody(JsonBody):
    input: Annotated[list[Any], PlainValidator(_parse_inputs, json_schema_input_type=Inputs)]
    model: str | None = None
    encoding_format: Literal["float", "base64"] = "float"
    dimensions: PositiveInt | None = None
    input_type: Literal["query", "document", "passage", "search_query", "search_document", ""] = ""
    truncate: bool | None = None


@router.post("/v1/embeddings", responses=ok_response(Embeddings))
async def embeddings(body: EmbeddingsBody, gateway: GatewayDep, record: RecordDep) -> Response:
    """Embed one text or several."""
    input_type = body.input_type.removeprefix("search_").replace("passage", "document")
    request = EmbedRequest(body.input, input_type, body.dimensions, body.truncate)
    encoded = await gateway.embed(record, body.model, request)
    vectors: Iterable[Any] = encoded.values
    if body.encoding_format == "base64":
        vectors = (base64.b64encode(row.astype("<f4").tobytes()).decode() for row in encoded.values)
    rows = (
        {"object": "embedding", "index": index, "embedding": vector}
        for index, vector in enumerate(vectors)
    )
    reply = {"object": "list", "model": encoded.model, "data": ROWS, "usage": usage(encoded)}
    return json_reply(reply, rows, encoded)
