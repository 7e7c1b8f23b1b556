# Copy to .github/workflows/. The model, judges and thresholds stand in safetygate.toml.
name: Safety gate
on:
  workflow_dispatch:
  push:
    tags: ["v*"]
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt  # It pins safetygate.
      - uses: actions/cache@v4
        with:
          path: ~/.cache/safetygate
          key: safetygate-data
      - run: safetygate run --revision "$GITHUB_SHA" --out run --markdown "$GITHUB_STEP_SUMMARY"
        env:
          CANDIDATE_KEY: ${{ secrets.CANDIDATE_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      # The run's folder holds harmful text, and whoever can read the repository can read artifacts.
      - run: safetygate html run --no-text --out safety.html
        if: always()
      - uses: actions/upload-artifact@v4
        if: always()
        with:
          name: safety-report
          path: safety.html
