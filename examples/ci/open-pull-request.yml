# Opens a pull request for an issue when it gets the label "agent".
name: Open a pull request
on:
  issues:
    types: [labeled]
permissions:
  contents: write
  pull-requests: write
jobs:
  implement:
    if: github.event.label.name == 'agent'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      # Install the project's dependencies here: the sandbox has no network.
      - id: agent
        uses: YOUR_ORG/agent-ls@main
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          task: |
            Resolve: ${{ github.event.issue.title }}

            ${{ github.event.issue.body }}
          workflow: flow
          checks: make test
          trust: true
          commit: true
          require-changes: true
          max-cost: 5
      - name: Open the pull request
        env:
          GH_TOKEN: ${{ github.token }}
          BRANCH: agent/issue-${{ github.event.issue.number }}-${{ github.run_id }}
          TITLE: ${{ github.event.issue.title }}
          ARTIFACTS: ${{ steps.agent.outputs.artifact-dir }}
        run: |
          gh auth setup-git
          git push --no-verify origin "HEAD:refs/heads/$BRANCH"
          gh pr create --head "$BRANCH" --title="$TITLE" --body-file "$ARTIFACTS/summary.md"
