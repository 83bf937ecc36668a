- hosts: all
  gather_facts: false
  tasks:
    - name: Wait for the sidecar's file, and say which container this is
      raw: >-
        timeout 30 sh -c 'until test -s /shared/role; do sleep 0.1; done';
        echo "this is $ROLE, beside $(cat /shared/role)"
      register: answer

    - name: Put the answer in the job's log
      debug:
        msg: "{{ answer.stdout | trim }}"
