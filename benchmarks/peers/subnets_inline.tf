# One write makes them all, but then no other module can add a subnet to this network.

resource "azurerm_virtual_network" "net" {
  name                = "net"
  resource_group_name = azurerm_resource_group.group.name
  location            = azurerm_resource_group.group.location
  address_space       = ["10.0.0.0/16"]

  dynamic "subnet" {
    for_each = range(var.size)
    content {
      name             = "subnet-${subnet.value}"
      address_prefixes = ["10.0.${subnet.value}.0/24"]
    }
  }
}
