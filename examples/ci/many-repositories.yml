# Runs one task in many repositories, each on a separate runner. REPOSITORIES_TOKEN needs push access to all of them.
name: Change many repositories
on:
  workflow_dispatch:
    inputs:
      task:
        description: What to do in each repository
        required: true
      repositories:
        description: A JSON array of OWNER/NAME
        required: true
permissions: {}
jobs:
  change:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      max-parallel: 5
      matrix:
        repository: ${{ fromJSON(inputs.repositories) }}
    steps:
      - uses: actions/checkout@v7
        with:
          repository: ${{ matrix.repository }}
          token: ${{ secrets.REPOSITORIES_TOKEN }}
          persist-credentials: false
      - id: agent
        uses: YOUR_ORG/agent-ls@main
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          task: ${{ inputs.task }}
          trust: true # Each repository's agent-ls.toml defines its checks.
          commit: true
          max-cost: 3
          artifact-name: agent-ls-${{ strategy.job-index }}
      - name: Open the pull request
        if: steps.agent.outputs.changed-files != '[]'
        env:
          GH_TOKEN: ${{ secrets.REPOSITORIES_TOKEN }}
          BRANCH: agent/change-${{ github.run_id }}
          ARTIFACTS: ${{ steps.agent.outputs.artifact-dir }}
        run: |
          gh auth setup-git
          git push --no-verify origin "HEAD:refs/heads/$BRANCH"
          gh pr create --head "$BRANCH" --title="$(git log -1 --format=%s)" --body-file "$ARTIFACTS/summary.md"
