# The Ansible baseline for benchmarks/unchanged.py: converges the same files and systemd units as a gaudi-fleet deploy.
# To be generous to Ansible, each file comes ready made, the vLLM patches are one archive, and nothing checks cards,
# versions or the engines' health.
- hosts: all
  become: true
  strategy: free
  tasks:
    - name: Images
      ansible.builtin.command: docker image inspect {{ images | join(" ") }}
      changed_when: false
      when: images | length > 0
    - name: Files
      ansible.builtin.copy:
        src: "{{ copies }}{{ item }}"
        dest: "{{ item }}"
      loop: "{{ files }}"
    - name: Units
      ansible.builtin.systemd_service:
        name: "{{ item }}"
        enabled: true
        state: started
      loop: "{{ units }}"
