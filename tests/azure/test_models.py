from types import SimpleNamespace

import pytest

from tests.azure.models import faults_in


@pytest.mark.parametrize(
    ("properties", "fault"),
    [
        ({"adressPrefix": "10.0.0.0/24"}, "Subnet.properties.adressPrefix is unknown"),
        (
            {"delegations": [{"properties": {"service": "x"}}]},
            "[].properties.service is",
        ),
        ({"addressPrefixes": "10.0.0.0/24"}, "addressPrefixes cannot be a str"),
        ({"routeTable": "/subscriptions/s"}, "routeTable cannot be a str"),
        ({"privateEndpointNetworkPolicies": "enabled"}, "cannot be 'enabled'"),
    ],
)
def test_the_check_of_every_write_finds_mistakes(properties, fault):
    body = {"properties": properties}
    (found,) = faults_in(SimpleNamespace(target="/subnets/s", operation="PUT", arguments=body))
    assert fault in found
