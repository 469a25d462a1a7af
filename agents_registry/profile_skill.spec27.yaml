agent: profile_skill.py
cases:
  - name: asks-until-it-has-everything
    turns:
      - say: Ada
        expect: {task_state: input-required, slot: email}
      - say: I would rather not say
        expect: {slot: email}
      - say: ada@example.com
        expect: {slot: department}
      - say: Engines
        expect: {task_state: completed, artifact: profile.json}
      - say: Ada
        expect: {task_state: rejected}
