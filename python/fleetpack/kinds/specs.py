"""The base of all spec models, and the field types that several kinds share."""

import re
from typing import Any, NoReturn

from pydantic import (
    BaseModel,
    ConfigDict,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    ValidationError,
)
from pydantic.alias_generators import to_camel
from pydantic_core import CoreSchema, core_schema

from fleetpack.support.fields import FieldPath, Json

INT32_MAX = 2**31 - 1

DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
DNS_NAME = rf"{DNS_LABEL}(\.{DNS_LABEL})*"


class Spec(BaseModel):
    """The base of a spec model. Its docstring and its fields' descriptions end up in the CRD."""

    model_config = ConfigDict(
        alias_generator=to_camel, extra="forbid", strict=True, frozen=True, defer_build=True
    )


def refuse(path: FieldPath, message: str) -> NoReturn:
    """Fail a model's validator at one of its fields, so that the error gets that field's line."""
    raise ValidationError.from_exception_data(
        "spec",
        [
            {
                "type": "value_error",
                "loc": path,
                "input": None,
                "ctx": {"error": ValueError(message)},
            }
        ],
    )


def rules(*rules_and_messages: tuple[str, str]) -> dict[str, Any]:
    """Return schema entries with which the API server repeats a validator's checks, in CEL."""
    return {
        "x-kubernetes-validations": [
            {"rule": rule, "message": message} for rule, message in rules_and_messages
        ]
    }


class Shape:
    """A pattern for text, which both we and the API server check. Errors quote `what`."""

    def __init__(self, pattern: str, longest: int, what: str) -> None:
        self.pattern, self.longest, self.what = pattern, longest, what

    def check(self, text: str) -> str:
        if len(text) > self.longest:
            raise ValueError(f"this has {len(text)} characters, and the limit is {self.longest}")
        if not re.fullmatch(self.pattern, text):
            raise ValueError(f"{text!r} is not {self.what}")
        return text

    def __get_pydantic_core_schema__(
        self, source: Any, handler: GetCoreSchemaHandler
    ) -> CoreSchema:
        return core_schema.no_info_after_validator_function(self.check, handler(source))

    def __get_pydantic_json_schema__(
        self, schema: CoreSchema, handler: GetJsonSchemaHandler
    ) -> Json:
        return {**handler(schema), "pattern": f"^({self.pattern})$", "maxLength": self.longest}
