"""What the server says of itself: OpenAPI, a page made from that, and TensorFlow Serving's metadata."""

import json
import shlex
import urllib.parse
from typing import Any

import jinja2

import longtail
from longtail.data.schema import BOTH, ID, LIST, NUMBER, SPARSE, TIME, Schema
from longtail.serving.requests import SIGNATURE, example_row

_VALUE: dict[str, Any] = {"type": ["string", "number", "boolean", "null"]}
_FIELDS: dict[str, dict[str, Any]] = {
    ID: _VALUE | {"description": "An id"},
    BOTH: _VALUE | {"description": "An id or a number"},
    NUMBER: {"type": ["number", "string", "null"], "description": "A number"},
    TIME: {"type": ["string", "number", "null"], "description": "A date or a time"},
    LIST: {"type": ["array", "string", "null"], "items": _VALUE, "description": "A list of ids"},
    SPARSE: {
        "type": ["object", "array", "string", "null"],
        "description": "Names with values, or names alone",
    },
}
_TENSOR_TYPES = {NUMBER: "DT_DOUBLE"}


def _json(form: dict[str, Any], **more: Any) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": form, **more}}}


def _object(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _array(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _model_path(name: str) -> str:
    return f"/v1/models/{urllib.parse.quote(name)}"


def openapi(name: str, schema: Schema, has_token: bool) -> dict[str, Any]:
    fields = {column: _FIELDS[kind] for column, kind in schema.kinds.items()}
    columns = _object(**{column: _array(form) for column, form in fields.items()})
    columns["required"] = [column for column in fields if not schema.may_lack(column)]
    body = {
        "oneOf": [_object(instances=_array({"$ref": "#/components/schemas/Row"})), _object(inputs=columns)]
    }
    answer = {"oneOf": [_object(**{key: _array({"type": "number"})}) for key in ("predictions", "outputs")]}
    causes = {"400": "A bad request", "404": "Another model or version", "413": "A request past a limit"}
    refusals = {
        status: {"description": cause, **_json(_object(error={"type": "string"}))}
        for status, cause in (causes | ({"401": "No valid token"} if has_token else {})).items()
    }
    meaning = (
        f"the probability that {schema.label} is {schema.classes.positive[0]}"
        if schema.classes and schema.classes.positive
        else schema.label
    )
    predict = {
        "summary": "One prediction for each row, in order",
        "requestBody": {"required": True, **_json(body, example={"instances": [example_row(schema)]})},
        "responses": {"200": {"description": "The predictions", **_json(answer)}, **refusals},
    }
    readings = {
        _model_path(name): "The version in use, and why a newer one is not",
        f"{_model_path(name)}/metadata": "The inputs' names and types",
        "/metrics": "Counts and latencies, for Prometheus",
        "/health": "Whether the server answers. It needs no token",
    }
    paths = {f"{_model_path(name)}:predict": {"post": predict}} | {
        path: {"get": {"summary": summary, "responses": {"200": {"description": "OK"}}}}
        for path, summary in readings.items()
    }
    paths["/health"]["get"]["security"] = []
    return {
        "openapi": "3.1.0",
        "info": {"title": name, "version": longtail.__version__, "description": f"Predicts {meaning}."},
        "paths": paths,
        "security": [{"token": []}] * has_token,
        "components": {
            "schemas": {"Row": {"type": "object", "properties": fields}},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def page(name: str, schema: Schema, has_token: bool, base: str) -> str:
    command = [
        "curl",
        f"{base}{_model_path(name)}:predict",
        "-d",
        json.dumps({"instances": [example_row(schema)]}),
    ]
    pages = jinja2.Environment(loader=jinja2.PackageLoader("longtail", "pages"), autoescape=True)
    return pages.get_template("api.html").render(
        name=name,
        api=openapi(name, schema, has_token),
        command=shlex.join(command) + ' -H "Authorization: Bearer $LONGTAIL_TOKEN"' * has_token,
        version=longtail.__version__,
    )


def metadata(name: str, version: int, schema: Schema) -> dict[str, Any]:
    def tensor(column: str, kind: str) -> dict[str, Any]:
        shape = {"dim": [{"size": "-1", "name": ""}] * (1 + (kind in (LIST, SPARSE))), "unknown_rank": False}
        return {"dtype": _TENSOR_TYPES.get(kind, "DT_STRING"), "tensor_shape": shape, "name": f"{column}:0"}

    signature = {
        "inputs": {column: tensor(column, kind) for column, kind in schema.kinds.items()},
        "outputs": {"prediction": tensor("prediction", NUMBER)},
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version)},
        "metadata": {"signature_def": {"signature_def": {SIGNATURE: signature}}},
    }
