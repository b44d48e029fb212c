"""The two ways in which oned says no."""

from enum import IntEnum


class Code(IntEnum):
    AUTHENTICATION = 256
    AUTHORIZATION = 512
    NO_EXISTS = 1024
    ACTION = 2048
    RPC_API = 4096
    INTERNAL = 8192
    ALLOCATE = 16384


class FaultCode(IntEnum):
    TYPE_ERROR = -501
    PARSE_ERROR = -503
    NO_SUCH_METHOD = -506


class Refusal(Exception):
    """A well-formed call that oned turns down. Most of a caller's mistakes count as INTERNAL."""

    def __init__(self, message: str, code: Code = Code.INTERNAL, object_id: int = -1) -> None:
        super().__init__(message)
        self.code = code
        self.object_id = object_id


class BadCall(Exception):
    """A call that the XML-RPC library answers with a fault."""

    def __init__(self, message: str, code: FaultCode) -> None:
        super().__init__(message)
        self.code = code
