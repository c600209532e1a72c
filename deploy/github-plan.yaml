# Says on each pull request what it would do to production's data. See docs/team.md.
# Copy it to .github/workflows/plan.yaml in your project's repository, and set the variables and the secret below.
name: Tallybook plan

on:
  pull_request:
    paths: [configs/**, source_defs/**, tallybook.yaml, requirements.txt]

permissions:
  contents: read
  id-token: write  # to assume the AWS role
  pull-requests: write  # to comment

concurrency:
  group: plan-${{ github.ref }}
  cancel-in-progress: true

jobs:
  plan:
    if: github.event.pull_request.head.repo.full_name == github.repository  # a fork gets no secrets
    runs-on: ubuntu-latest  # or a runner of your own that can reach the warehouse
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -r requirements.txt  # it names the Tallybook that production runs
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          role-to-assume: ${{ vars.PLAN_ROLE_ARN }}
          aws-region: ${{ vars.AWS_REGION }}
      - name: Plan
        env:
          TALLYBOOK_LAKE: ${{ vars.TALLYBOOK_LAKE }}
          TALLYBOOK_WAREHOUSE: ${{ vars.PLAN_WAREHOUSE }}
          PGPASSWORD: ${{ secrets.PLAN_PASSWORD }}
        run: tallybook plan --no-fetch --format markdown > plan.md
      - name: Report
        if: ${{ !cancelled() }}
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.html_url }}
        run: |
          test -s plan.md || echo "The plan could not be made. The job's log says why." > plan.md
          cat plan.md >> "$GITHUB_STEP_SUMMARY"
          gh pr comment "$PULL_REQUEST" --body-file plan.md
