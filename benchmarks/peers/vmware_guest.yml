# The login is in the environment. Each VM is a host of the inventory, which is never contacted.
- hosts: all
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Clone the VM and power it on
      community.vmware.vmware_guest:
        name: "{{ inventory_hostname }}"
        template: ubuntu
        datacenter: dc
        cluster: cluster
        folder: /dc/vm
        state: poweredon
