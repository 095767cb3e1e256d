name: agent-ls
description: Run one task with agent-ls in a sandbox, and upload its report
branding:
  icon: terminal
  color: blue

inputs:
  task:
    description: The prompt. No shell interprets it, so it may contain text from an issue or a comment.
    required: true
  model:
    description: The model, as PROVIDER/NAME. Set the provider's API key in the step's env.
  base-url:
    description: Overrides the provider's base URL.
  workflow:
    description: The workflow to run (turn, flow, plan or a custom workflow).
  runtime:
    description: The runtime (codex or opencode). Install it in an earlier step.
  posture:
    description: The permission mode (plan, ask, auto or full).
    default: auto
  checks:
    description: Commands that must pass, one per line.
  allow:
    description: Allow rules, one per line.
  files:
    description: Files to attach, one per line.
  trust:
    description: Whether the checkout's agent-ls.toml and .env take effect. Never set it for a third party's pull request.
    default: "false"
  commit:
    description: Whether to commit the files that the run changed.
    default: "false"
  require-changes:
    description: Whether a run that changes nothing fails.
    default: "false"
  max-cost:
    description: The maximum cost, in US dollars.
  max-steps:
    description: The maximum number of model requests.
  timeout:
    description: The time limit, in seconds.
  working-directory:
    description: The directory to run in.
    default: .
  artifact-name:
    description: The name of the uploaded artifact. It must be unique within a workflow run.
    default: agent-ls

outputs:
  reason:
    description: Why the run ended (done, failed, needs_input, limit or cancelled).
    value: ${{ steps.report.outputs.reason }}
  changed-files:
    description: The changed paths, as a JSON array.
    value: ${{ steps.report.outputs.changed-files }}
  verification:
    description: The verification status (verified, failed or unverified).
    value: ${{ steps.report.outputs.verification }}
  cost:
    description: The cost in US dollars. Empty if the model's price is unknown.
    value: ${{ steps.report.outputs.cost }}
  artifact-dir:
    description: The directory that contains report.json, summary.md and changes.patch.
    value: ${{ steps.run.outputs.artifact-dir }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v6
      with:
        python-version: "3.15"
        update-environment: false # The project's checks must still use the job's Python version.

    - name: Install agent-ls
      id: install
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        home=$(mktemp -d "$RUNNER_TEMP/agent-ls-install.XXXXXX")
        "$PYTHON" -I -m venv "$home"
        "$home/bin/pip" install --quiet --disable-pip-version-check "$GITHUB_ACTION_PATH"
        echo "bin=$home/bin" >>"$GITHUB_OUTPUT"

    - name: Set up the sandbox
      id: sandbox
      if: inputs.posture != 'full'
      shell: bash
      env:
        BIN: ${{ steps.install.outputs.bin }}
      run: |
        works() {
          "$BIN/python" -I -c 'from agent_ls.shell.sandbox import get_sandbox_error; raise SystemExit(get_sandbox_error())'
        }
        as_root() { if command -v sudo >/dev/null; then sudo "$@"; else "$@"; fi; }
        works 2>/dev/null && exit
        if ! command -v bwrap >/dev/null && command -v apt-get >/dev/null; then
          as_root apt-get update -qq
          as_root apt-get install -y -qq bubblewrap
        fi
        # On Ubuntu 24.04, a program needs an AppArmor profile like this to create user namespaces.
        if ! works 2>/dev/null && command -v apparmor_parser >/dev/null; then
          printf 'abi <abi/4.0>,\nprofile bwrap /usr/bin/bwrap flags=(unconfined) {\n  userns,\n}\n' |
            as_root apparmor_parser --replace
        fi
        works

    - name: Run the task
      id: run
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        BIN: ${{ steps.install.outputs.bin }}
        INPUT_TASK: ${{ inputs.task }}
        INPUT_MODEL: ${{ inputs.model }}
        INPUT_BASE_URL: ${{ inputs.base-url }}
        INPUT_WORKFLOW: ${{ inputs.workflow }}
        INPUT_RUNTIME: ${{ inputs.runtime }}
        INPUT_POSTURE: ${{ inputs.posture }}
        INPUT_CHECKS: ${{ inputs.checks }}
        INPUT_ALLOW: ${{ inputs.allow }}
        INPUT_FILES: ${{ inputs.files }}
        INPUT_TRUST: ${{ inputs.trust }}
        INPUT_COMMIT: ${{ inputs.commit }}
        INPUT_REQUIRE_CHANGES: ${{ inputs.require-changes }}
        INPUT_MAX_COST: ${{ inputs.max-cost }}
        INPUT_MAX_STEPS: ${{ inputs.max-steps }}
        INPUT_TIMEOUT: ${{ inputs.timeout }}
      run: |
        artifacts=$(mktemp -d "$RUNNER_TEMP/agent-ls-run.XXXXXX")
        echo "artifact-dir=$artifacts" >>"$GITHUB_OUTPUT"
        flags=("--artifact-dir=$artifacts")
        option() {
          while IFS=$' \t\r' read -r line; do
            if [ -n "$line" ]; then flags+=("--$1=$line"); fi
          done <<<"$2"
        }
        switch() {
          case $2 in
            true | True | TRUE) flags+=("--$1") ;;
            false | False | FALSE | "") ;;
            *) echo "::error::The input $1 must be true or false." && exit 2 ;;
          esac
        }
        option model "$INPUT_MODEL"
        option base-url "$INPUT_BASE_URL"
        option workflow "$INPUT_WORKFLOW"
        option runtime "$INPUT_RUNTIME"
        option posture "$INPUT_POSTURE"
        option check "$INPUT_CHECKS"
        option allow "$INPUT_ALLOW"
        option file "$INPUT_FILES"
        option max-cost "$INPUT_MAX_COST"
        option max-steps "$INPUT_MAX_STEPS"
        option timeout "$INPUT_TIMEOUT"
        switch trust "$INPUT_TRUST"
        switch commit "$INPUT_COMMIT"
        switch require-changes "$INPUT_REQUIRE_CHANGES"

        # Disable workflow commands until this random token is printed, so that model output cannot issue any.
        resume=$(od -An -N16 -tx1 /dev/urandom | tr -d ' \n')
        echo "::stop-commands::$resume"
        printf %s "$INPUT_TASK" | "$BIN/agent-ls" run "${flags[@]}" - 2>&1 &
        agent=$!
        # Cancelling the job signals only this shell. Forward the signal so that agent-ls writes its report.
        trap 'kill -TERM "$agent"; wait "$agent" || true' INT TERM
        code=0
        wait "$agent" || code=$?
        printf '\n::%s::\n' "$resume"
        exit "$code"

    - name: Write the summary and the outputs
      id: report
      if: always() && steps.run.outputs.artifact-dir != ''
      shell: bash
      env:
        BIN: ${{ steps.install.outputs.bin }}
        ARTIFACTS: ${{ steps.run.outputs.artifact-dir }}
      run: |
        if [ ! -f "$ARTIFACTS/report.json" ]; then
          printf 'reason=failed\nchanged-files=[]\nverification=unverified\n' >>"$GITHUB_OUTPUT"
          exit
        fi
        head -c 1000000 "$ARTIFACTS/summary.md" >>"$GITHUB_STEP_SUMMARY" # GitHub drops a summary over 1 MiB.
        "$BIN/python" -I - "$ARTIFACTS/report.json" >>"$GITHUB_OUTPUT" <<'END'
        import json, pathlib, sys

        report = json.loads(pathlib.Path(sys.argv[1]).read_bytes())
        cost = report["usage"]["cost"]
        print("reason=" + report["reason"])
        print("changed-files=" + json.dumps(report["changed_files"]))
        print("verification=" + (report["verification"] or {"status": "unverified"})["status"])
        print("cost=" + ("" if cost is None else f"{cost:.6f}"))
        END

    - if: always() && steps.run.outputs.artifact-dir != ''
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact-name }}
        path: ${{ steps.run.outputs.artifact-dir }}
