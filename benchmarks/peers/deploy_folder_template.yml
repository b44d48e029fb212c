# The newer collection's module. It only creates: a VM that exists is not compared or changed.
- hosts: all
  connection: local
  gather_facts: false
  vars:
    ansible_python_interpreter: "{{ ansible_playbook_python }}"
  tasks:
    - name: Clone the VM and power it on
      vmware.vmware.deploy_folder_template:
        vm_name: "{{ inventory_hostname }}"
        template_name: ubuntu
        datacenter: dc
        cluster: cluster
        power_on_after_deploy: true
