"""The request fields that several routes share."""

from typing import Annotated, Any

from pydantic import Field, StrictInt, ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import PydanticCustomError

from ..errors import BadRequest


def one_of(forms: str) -> WrapValidator:
    """A value that fits no form of a union gets one error that lists the forms, and not an error for each."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise PydanticCustomError("input_form", "Input should be {forms}", {"forms": forms}) from None

    return WrapValidator(validate)


def from_the_start(indices: list[int], count: int, field: str, what: str) -> list[int]:
    """Negative indices count from the end."""
    for index in indices:
        if not -count <= index < count:
            raise BadRequest(f"`{field}` has {index}, and the {what} are numbered {-count} to {count - 1}.", field)
    return [index % count for index in indices]


Truncate = Annotated[
    bool | None, Field(description="Cut an input that is too long, in place of a 400. The default is `--truncate`.")
]

# `fail_fast` keeps a long list of the wrong form from making an error for each of its items.
Texts = Annotated[list[str], Field(fail_fast=True)]
Ids = Annotated[list[StrictInt], Field(fail_fast=True)]
IdLists = Annotated[list[Ids], Field(fail_fast=True)]

TextOrIds = Annotated[str | Ids, one_of("one text, or one list of token ids")]
TextsOrIds = Annotated[
    str | Texts | Ids | IdLists,
    one_of("a text, a list of texts, a list of token ids or a list of such lists"),
    Field(description="A text, a list of texts, a list of token ids or a list of such lists."),
]
