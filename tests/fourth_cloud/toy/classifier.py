from cloudsync.adapter.errors import Failure, NotFound, OperationFailed, Verdict

_RULES = {"NoSuchVolume": (Verdict.ABSENT, NotFound), "Busy": (Verdict.BUSY, OperationFailed)}


def classify(status, code):
    verdict, kind = _RULES.get(code, (Verdict.FATAL, OperationFailed))
    return Failure(verdict, kind("the toy cloud refused", code=code, status=status))
