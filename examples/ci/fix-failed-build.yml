# Opens a pull request with a fix when the workflow "CI" fails on main.
name: Fix a failed build
on:
  workflow_run:
    workflows: [CI]
    types: [completed]
    branches: [main]
permissions:
  actions: read
  contents: write
  pull-requests: write
jobs:
  fix:
    # Run only for a push, because a fork's pull request can also come from a branch named main.
    if: github.event.workflow_run.conclusion == 'failure' && github.event.workflow_run.event == 'push'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          ref: ${{ github.event.workflow_run.head_sha }}
          persist-credentials: false
      - name: Fetch the end of the log
        shell: bash
        env:
          GH_TOKEN: ${{ github.token }}
          RUN: ${{ github.event.workflow_run.id }}
        run: gh run view "$RUN" --log-failed | tail -n 300 >failed-build.log
      # Install the project's dependencies here: the sandbox has no network.
      - id: agent
        uses: YOUR_ORG/agent-ls@main
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          task: |
            Fix the failed build

            Its log is attached. Fix the cause, and do not weaken a test.
          files: failed-build.log
          checks: make test
          trust: true
          commit: true
          require-changes: true
          max-cost: 5
      - name: Open the pull request
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: agent/fix-${{ github.run_id }}
          ARTIFACTS: ${{ steps.agent.outputs.artifact-dir }}
        run: |
          gh auth setup-git
          git push --no-verify origin "HEAD:refs/heads/$BRANCH"
          gh pr create --head "$BRANCH" --title "Fix the failed build" --body-file "$ARTIFACTS/summary.md"
