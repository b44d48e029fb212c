"""How the Compute provider says no."""

from cloudsync.testing.azure.wire import ArmError, Json, dig


def require(valid: object, parameter: str, message: str | None = None) -> None:
    if not valid:
        message = message or f"The value of parameter {parameter} is invalid."
        raise ArmError(400, "InvalidParameter", message, target=parameter)


def required(holder: Json, *names: str) -> None:
    for name in names:
        present = any(value != "" for value in dig(holder, name))
        require(present, name, f"Required parameter '{name}' is missing (null).")


def not_allowed(message: str) -> ArmError:
    return ArmError(409, "OperationNotAllowed", message)


def refuse_changes(old: Json, new: Json, prefix: str, *paths: str) -> None:
    """Refuse a new value at any of these paths. Leaving one out is no change."""
    for path in paths:
        before, after = list(dig(old, path)), list(dig(new, path))
        if path.rpartition(".")[2] in ("id", "name"):
            before, after = [v.lower() for v in before], [v.lower() for v in after]
        if after and after != before:
            message = f"Changing property '{prefix}{path}' is not allowed."
            raise ArmError(409, "PropertyChangeNotAllowed", message, target=prefix + path)


def settle_zone(envelope: Json, old: Json | None) -> None:
    zones = envelope.pop("zones", [])
    require(zones in ([], ["1"], ["2"], ["3"]), "zones")
    if old:
        refuse_changes(old, {"zones": zones}, "", "zones")
    if zones := old.get("zones") if old else zones:
        envelope["zones"] = zones
