# Posts a review comment on each pull request. The run is read-only, and does not trust the pull request's config.
name: Review a pull request
on: pull_request
permissions:
  contents: read
  pull-requests: write
jobs:
  review:
    if: github.event.pull_request.head.repo.full_name == github.repository # A fork gets no secrets.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
        with:
          fetch-depth: 2 # The merge commit and its parents.
          persist-credentials: false
      - id: agent
        uses: YOUR_ORG/agent-ls@main
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        with:
          task: >-
            Review the change that `git diff HEAD~1` shows. Report bugs that you have confirmed, worst first,
            each with its path and line. If there are none, say so.
          posture: plan
          max-cost: 2
      - name: Post the review
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
          ARTIFACTS: ${{ steps.agent.outputs.artifact-dir }}
        run: jq -r .text "$ARTIFACTS/report.json" | gh pr comment "$NUMBER" --body-file -
