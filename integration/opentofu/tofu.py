"""OpenTofu with the real azurerm provider, kept to loopback and pointed at our simulator."""

import json
import shutil
from contextlib import asynccontextmanager
from pathlib import Path

from integration.confined import proxy_trap, run_program

PREFIX = Path(__file__).parents[2] / ".build/tofu"
PROGRAM = PREFIX / "bin/tofu"
NEEDS = "needs OpenTofu and azurerm, which scripts/test installs with micromamba"

_SETTINGS = """
provider_installation {
  filesystem_mirror { path = %s }
}
"""
_PROVIDER = """
terraform {
  required_providers {
    azurerm = { source = "registry.terraform.io/hashicorp/azurerm" }
  }
}

provider "azurerm" {
  resource_provider_registrations = "none"
  features {
    storage { data_plane_available = false }
  }
}
"""
_SWITCHED_OFF = ("USE_CLI", "USE_MSI", "USE_OIDC", "PROVIDER_ENHANCED_VALIDATION")


class Tofu:
    def __init__(self, folder, env):
        self.folder, self._env = folder, env

    async def run(self, *arguments):
        return await run_program(
            PROGRAM, *arguments, "-no-color", folder=self.folder, env=self._env
        )

    async def apply(self, *arguments):
        return await self.run("apply", "-auto-approve", *arguments)

    async def plan(self, *arguments):
        """By address: the actions, and each value that would change as `(before, after)`."""
        await self.run("plan", "-out=plan", *arguments)
        planned = json.loads(await self.run("show", "-json", "plan"))["resource_changes"]
        return {
            each["address"]: (each["change"]["actions"], _differences(each["change"]))
            for each in planned
        }


def _differences(change):
    before, after = change["before"] or {}, change["after"] or {}
    keys = before.keys() & after.keys()
    return {key: (before[key], after[key]) for key in keys if before[key] != after[key]}


@asynccontextmanager
async def tofu_for(arm, folder, files):
    for file in files:
        shutil.copy(file, folder)
    (folder / "provider.tf").write_text(_PROVIDER)
    (folder / "tofurc").write_text(_SETTINGS % json.dumps(str(PREFIX / "plugins")))
    async with proxy_trap() as proxies:
        env = {
            "HOME": str(folder),
            "TF_CLI_CONFIG_FILE": str(folder / "tofurc"),
            "TF_INPUT": "0",
            "CHECKPOINT_DISABLE": "1",
            **proxies,
            "SSL_CERT_FILE": str(arm.ca_file),
            "GOGC": "400",  # The provider spends most of its start collecting garbage.
            "ARM_METADATA_HOSTNAME": arm.url.removeprefix("https://"),
            "ARM_SUBSCRIPTION_ID": arm.subscription_id,
            "ARM_TENANT_ID": arm.tenant_id,
            "ARM_CLIENT_ID": arm.client_id,
            "ARM_CLIENT_SECRET": arm.client_secret,
            **{f"ARM_{name}": "false" for name in _SWITCHED_OFF},
        }
        tofu = Tofu(folder, env)
        await tofu.run("init")
        yield tofu
