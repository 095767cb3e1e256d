# Runs when a pipeline sets the variable TASK, and uploads the patch as an artifact.
# Set AGENT_LS_SOURCE (git+URL of your copy of agent-ls) and a masked ANTHROPIC_API_KEY in the project's CI/CD settings.
agent:
  image: python:3.15
  rules:
    - if: $TASK
  before_script:
    - python3 -m venv "$HOME/agent-ls"
    - '"$HOME/agent-ls/bin/pip" install --quiet "$AGENT_LS_SOURCE"'
  script:
    # Most containers cannot create namespaces, so the container is the only sandbox. Give the job no other secret.
    - >-
      printf %s "$TASK" | "$HOME/agent-ls/bin/agent-ls" run - --posture full --trust
      --check "make test" --max-cost 5 --artifact-dir agent-ls-report
  artifacts:
    when: always
    paths: [agent-ls-report]
