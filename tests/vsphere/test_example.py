import argparse
import runpy
from pathlib import Path

from tests.support import use_env

EXAMPLE = Path(__file__).parents[2] / "examples" / "vsphere_fleet.py"


async def test_the_fleet_is_spread_over_zones_and_resized_one_at_a_time(vcenter, monkeypatch):
    use_env(monkeypatch, vcenter.env())
    main = runpy.run_path(str(EXAMPLE))["main"]
    options = {"template": "ubuntu", "count": 4, "vm_group": ["zone-a", "zone-b"]}
    for cpus in (2, 4):
        await main(
            argparse.Namespace(**options, cpus=cpus, folder=None, cluster=None, delete=False)
        )
    vms = sorted(vcenter.vms(), key=lambda vm: vm.name)
    assert [(vm.cpus, vm.host[4]) for vm in vms] == [(4, zone) for zone in "abab"]
    downs = [request.at for request in vcenter.writes if request.operation == "ShutdownGuest"]
    ups = [vm.power_ons[1].at for vm in vms]
    assert all(up + 50 < down for up, down in zip(ups, downs[1:], strict=False))
