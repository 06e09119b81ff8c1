# Rolls replicas that are already staged, with a canary. Each replica is a host of its own to Ansible. The units drain
# and probe, exactly as they do for a deploy.
- hosts: replicas
  become: true
  serial: [1, 4]
  any_errors_fatal: true
  tasks:
    - name: Name the release
      ansible.builtin.copy:
        content: "{{ record | to_json }}"
        dest: /var/lib/gaudi-fleet/replicas/{{ inventory_hostname }}/replica.json
    - name: Drain and restart
      ansible.builtin.systemd_service:
        name: gaudi-engine-{{ inventory_hostname }}
        state: restarted
    - name: Wait for the gate
      ansible.builtin.command: >-
        curl --silent --fail --retry 300 --retry-delay 1 --retry-all-errors localhost:{{ 21000 + record.slot }}/ready/gemma
      changed_when: false
