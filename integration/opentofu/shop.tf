# One environment, before and after a change. shop.py says the same in specs.

variable "changed" {
  default = false
}

locals {
  group    = azurerm_resource_group.shop.name
  location = "centralus"
  key      = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIOMqqnkVzrm0SdG6UOoqKLsabgH5C9okWi0dh2l9GKJl me@here"
}

resource "azurerm_resource_group" "shop" {
  name     = "shop"
  location = local.location
}

resource "azurerm_virtual_network" "net" {
  name                = "net"
  resource_group_name = local.group
  location            = local.location
  address_space       = ["10.0.0.0/16"]
  dns_servers         = var.changed ? ["10.0.0.53"] : []
  tags                = { stage = var.changed ? "live" : "test" }
}

resource "azurerm_virtual_network" "spoke" {
  name                = "spoke"
  resource_group_name = local.group
  location            = local.location
  address_space       = ["10.1.0.0/16"]
}

resource "azurerm_virtual_network_peering" "to_spoke" {
  name                      = "to-spoke"
  resource_group_name       = local.group
  virtual_network_name      = azurerm_virtual_network.net.name
  remote_virtual_network_id = azurerm_virtual_network.spoke.id
  allow_forwarded_traffic   = var.changed
  # The provider does not retry an update that Azure refuses while the gateway is busy.
  depends_on = [azurerm_virtual_network_gateway.vpn]
}

resource "azurerm_virtual_network_peering" "to_net" {
  name                      = "to-net"
  resource_group_name       = local.group
  virtual_network_name      = azurerm_virtual_network.spoke.name
  remote_virtual_network_id = azurerm_virtual_network.net.id
}

resource "azurerm_subnet" "web" {
  name                 = "web"
  resource_group_name  = local.group
  virtual_network_name = azurerm_virtual_network.net.name
  address_prefixes     = ["10.0.1.0/24"]
  service_endpoints    = var.changed ? ["Microsoft.Storage"] : []
}

resource "azurerm_subnet" "edge" {
  name                 = "GatewaySubnet"
  resource_group_name  = local.group
  virtual_network_name = azurerm_virtual_network.net.name
  address_prefixes     = ["10.0.0.0/27"]
}

resource "azurerm_network_security_group" "web" {
  name                = "web"
  resource_group_name = local.group
  location            = local.location
}

resource "azurerm_network_security_rule" "https" {
  name                        = "https"
  resource_group_name         = local.group
  network_security_group_name = azurerm_network_security_group.web.name
  priority                    = var.changed ? 200 : 100
  direction                   = "Inbound"
  access                      = "Allow"
  protocol                    = "Tcp"
  source_address_prefix       = "*"
  source_port_range           = "*"
  destination_address_prefix  = "*"
  destination_port_range      = var.changed ? "8443" : "443"
}

resource "azurerm_subnet_network_security_group_association" "web" {
  subnet_id                 = azurerm_subnet.web.id
  network_security_group_id = azurerm_network_security_group.web.id
}

resource "azurerm_route_table" "web" {
  name                = "web"
  resource_group_name = local.group
  location            = local.location
}

resource "azurerm_route" "inspect" {
  name                   = "inspect"
  resource_group_name    = local.group
  route_table_name       = azurerm_route_table.web.name
  address_prefix         = "192.168.0.0/16"
  next_hop_type          = "VirtualAppliance"
  next_hop_in_ip_address = var.changed ? "10.0.9.5" : "10.0.9.4"
}

resource "azurerm_public_ip" "out" {
  name                = "out"
  resource_group_name = local.group
  location            = local.location
  allocation_method   = "Static"
}

resource "azurerm_nat_gateway" "out" {
  name                    = "out"
  resource_group_name     = local.group
  location                = local.location
  idle_timeout_in_minutes = var.changed ? 10 : 4
}

resource "azurerm_nat_gateway_public_ip_association" "out" {
  nat_gateway_id       = azurerm_nat_gateway.out.id
  public_ip_address_id = azurerm_public_ip.out.id
}

resource "azurerm_public_ip" "vpn" {
  name                = "vpn"
  resource_group_name = local.group
  location            = local.location
  allocation_method   = "Static"
  zones               = ["1", "2", "3"]
}

resource "azurerm_virtual_network_gateway" "vpn" {
  name                = "vpn"
  resource_group_name = local.group
  location            = local.location
  type                = "Vpn"
  sku                 = var.changed ? "VpnGw2AZ" : "VpnGw1AZ"

  ip_configuration {
    name                 = "default"
    subnet_id            = azurerm_subnet.edge.id
    public_ip_address_id = azurerm_public_ip.vpn.id
  }
}

resource "azurerm_local_network_gateway" "site" {
  name                = "site"
  resource_group_name = local.group
  location            = local.location
  gateway_address     = var.changed ? "203.0.113.8" : "203.0.113.7"
  address_space       = ["172.16.0.0/16"]
}

resource "azurerm_virtual_network_gateway_connection" "tunnel" {
  name                       = "tunnel"
  resource_group_name        = local.group
  location                   = local.location
  type                       = "IPsec"
  virtual_network_gateway_id = azurerm_virtual_network_gateway.vpn.id
  local_network_gateway_id   = azurerm_local_network_gateway.site.id
  shared_key                 = var.changed ? "second-key" : "first-key"
}

resource "azurerm_network_interface" "web" {
  name                  = "web"
  resource_group_name   = local.group
  location              = local.location
  ip_forwarding_enabled = var.changed

  ip_configuration {
    name                          = "ipconfig1"
    subnet_id                     = azurerm_subnet.web.id
    private_ip_address_allocation = "Dynamic"
  }
}

resource "azurerm_managed_disk" "data" {
  name                 = "data"
  resource_group_name  = local.group
  location             = local.location
  storage_account_type = "Premium_LRS"
  create_option        = "Empty"
  disk_size_gb         = var.changed ? 64 : 32
}

resource "azurerm_linux_virtual_machine" "web" {
  name                  = "web"
  resource_group_name   = local.group
  location              = local.location
  size                  = var.changed ? "Standard_D4s_v5" : "Standard_D2s_v5"
  admin_username        = "azureuser"
  custom_data           = base64encode("#cloud-config\n")
  network_interface_ids = [azurerm_network_interface.web.id]
  availability_set_id   = azurerm_availability_set.web.id

  identity {
    type         = "UserAssigned"
    identity_ids = [azurerm_user_assigned_identity.app.id]
  }

  admin_ssh_key {
    username   = "azureuser"
    public_key = local.key
  }

  os_disk {
    caching              = "ReadWrite"
    storage_account_type = "Premium_LRS"
  }

  source_image_reference {
    publisher = "Canonical"
    offer     = "ubuntu-24_04-lts"
    sku       = "server"
    version   = "latest"
  }
}

resource "azurerm_virtual_machine_data_disk_attachment" "data" {
  virtual_machine_id = azurerm_linux_virtual_machine.web.id
  managed_disk_id    = azurerm_managed_disk.data.id
  lun                = 0
  caching            = "None"
}
