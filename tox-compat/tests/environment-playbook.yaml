- hosts: all
  gather_facts: false
  tasks:
    - name: Read what the bootstrap Job left, without waiting for it
      raw: cat /workspace/prepared
      register: answer

    - name: Put the answer in the job's log
      debug:
        msg: "{{ answer.stdout | trim }}"
