"""The request fields that the encoder routes share."""

from typing import Annotated, Any

from pydantic import Field, StrictInt, ValidationError, ValidatorFunctionWrapHandler, WrapValidator
from pydantic_core import PydanticCustomError


def one_of(forms: str) -> WrapValidator:
    """A value that fits no form of a union gets one error that lists the forms, and not an error for each."""

    def validate(value: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(value)
        except ValidationError:
            raise PydanticCustomError("input_form", "Input should be {forms}", {"forms": forms}) from None

    return WrapValidator(validate)


# `fail_fast` keeps a long list of the wrong form from making an error for each of its items.
Texts = Annotated[list[str], Field(fail_fast=True)]
Ids = Annotated[list[StrictInt], Field(fail_fast=True)]
IdLists = Annotated[list[Ids], Field(fail_fast=True)]

TextsOrIds = Annotated[
    str | Texts | Ids | IdLists,
    one_of("a text, a list of texts, a list of token ids or a list of such lists"),
    Field(description="A text, a list of texts, a list of token ids or a list of such lists."),
]
