"""Azure's regions."""

from cloudsync.testing.azure.wire import ArmError, Json

_REGIONS = """
    australiacentral australiacentral2 australiaeast australiasoutheast austriaeast belgiumcentral
    brazilsouth canadacentral canadaeast centralindia centralus chilecentral chinaeast2 chinanorth3
    eastasia eastus eastus2 francecentral germanywestcentral indonesiacentral israelcentral
    italynorth japaneast japanwest jioindiawest koreacentral koreasouth malaysiawest mexicocentral
    newzealandnorth northcentralus northeurope norwayeast polandcentral qatarcentral
    southafricanorth southcentralus southeastasia southindia spaincentral swedencentral
    switzerlandnorth uaenorth uksouth ukwest usgovarizona usgovtexas usgovvirginia westcentralus
    westeurope westindia westus westus2 westus3
"""


def location_of(body: Json, resource_type: str | None = None) -> str:
    """The region that a resource (or, with no type, a group) asks for. `West US` is `westus`."""
    if not (given := body.get("location")):
        message = "The location property is required for this definition."
        raise ArmError(400, "LocationRequired", message)
    location, regions = str(given).replace(" ", "").lower(), _REGIONS.split()
    if location in regions:
        return location
    if resource_type is None:
        code, subject = "ResourceGroup", "resource group. List of available regions"
    else:
        code = "ResourceType"
        subject = (
            f"resource type '{resource_type}'. List of available regions for the resource type"
        )
    raise ArmError(
        400,
        f"LocationNotAvailableFor{code}",
        f"The provided location '{given}' is not available for {subject} is '{','.join(regions)}'.",
    )


def refuse_move(name: str, old: str, new: str) -> None:
    if new != old:
        raise ArmError(
            409,
            "InvalidResourceLocation",
            f"The resource '{name}' already exists in location '{old}'. "
            f"A resource with the same name cannot be created in location '{new}'.",
        )
