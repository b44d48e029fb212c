variable "group" {}
variable "size" { type = number }

resource "azurerm_resource_group" "group" {
  name     = var.group
  location = "westeurope"
}
