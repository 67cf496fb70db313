"""What can go wrong. Each message names the cause and the fix."""


class TetradError(Exception):
    """`field` is the place in the request that is at fault, if there is one."""

    def __init__(self, message: str, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class OptionError(TetradError, ValueError):
    """An option of the model is wrong."""


class LoadError(TetradError):
    """The model is missing or damaged, or does not fit."""


class RequestError(TetradError, ValueError):
    """The messages, the tools or an option of the request are wrong."""


class ContextLengthError(RequestError):
    """The prompt leaves no room for an answer."""


class OverloadedError(TetradError):
    """Too many answers are open, or memory has run out."""


class GenerationError(TetradError):
    """An answer failed after it had started."""


class DeviceError(GenerationError):
    """The GPU has failed, for the rest of the process, or a file of the weights has changed under this model."""


class ClosedError(TetradError):
    """The model is closed, or belongs to another process."""


class ResponseFormatError(TetradError, ValueError):
    """A reply is not what the response format describes."""


class ToolError(TetradError):
    """A call names no function, or its arguments do not fit the function's annotations."""


# By the C API's codes.
_BY_CODE: dict[int, type[TetradError]] = {
    1: OptionError,
    2: LoadError,
    3: RequestError,
    4: ContextLengthError,
    5: OverloadedError,
    6: DeviceError,
    7: GenerationError,
    8: LoadError,
    9: ClosedError,
}


def from_code(code: int, message: str, field: str) -> TetradError:
    return _BY_CODE.get(code, TetradError)(message, field or None)
