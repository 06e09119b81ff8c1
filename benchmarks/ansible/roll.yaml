# The Ansible baseline for benchmarks/rollout.py: a rolling update of vLLM replicas, with a canary.
# The image, weights and files are already on the hosts. Each replica is a host of its own to Ansible. The systemd units
# drain and health-check each engine, exactly as they do for a gaudi-fleet deploy.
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
