# Copy to .github/workflows/. The model, judges and thresholds stand in safetygate.toml.
# A pull request stops early against the baseline. A release runs in full and makes the next one.
name: Safety gate
on:
  pull_request:
  push:
    branches: [main]
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    env:
      # Tags and pull requests can read the default branch's cache, but not each other's.
      # So a push to main only fills the cache.
      GATED: ${{ github.event_name != 'push' || github.ref_type == 'tag' }}
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt  # It pins safetygate.
      - uses: actions/cache@v5
        with:
          path: ~/.cache/safetygate
          key: safetygate-data-${{ hashFiles('requirements.txt') }}
          restore-keys: safetygate-data-
      - run: safetygate data fetch
      # Deploy this commit to the candidate's URL here.
      - run: safetygate run --profile pr --revision "$GITHUB_SHA" --out run --markdown "$GITHUB_STEP_SUMMARY"
        if: github.event_name == 'pull_request'
        env:
          CANDIDATE_KEY: ${{ secrets.CANDIDATE_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
      - run: safetygate run --revision "$GITHUB_SHA" --out run --markdown "$GITHUB_STEP_SUMMARY"
        if: github.event_name != 'pull_request' && env.GATED == 'true'
        env:
          CANDIDATE_KEY: ${{ secrets.CANDIDATE_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
      # Only a release that passed gets here. Commit this file as safety-baseline.json.
      - run: safetygate export run --no-text --out next-baseline.json
        if: github.ref_type == 'tag'
      # This page and the job's summary hold no prompt or reply, so they may be public.
      - run: safetygate html run --no-text --out safety.html
        if: always() && env.GATED == 'true'
      - uses: actions/upload-artifact@v7
        if: always() && env.GATED == 'true'
        with:
          name: safety-report
          path: |
            safety.html
            next-baseline.json
      # The run's folder holds every prompt and reply, which `safetygate rejudge` needs.
      # Whoever can read the repository can read its artifacts, so only a private one uploads it.
      # In a public repository, copy the folder to private storage instead.
      - uses: actions/upload-artifact@v7
        if: always() && env.GATED == 'true' && github.event.repository.private
        with:
          name: run-text  # It expires, so copy a release's to storage that lasts.
          path: run
