# Copy to .github/workflows/. Four jobs share a release's run, and one gates on their merged report.
name: Safety gate in shards
on: workflow_dispatch
permissions:
  contents: read
jobs:
  shard:
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        index: [0, 1, 2, 3]
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt  # It pins safetygate.
      # The revision ties the shards to one build.
      - run: safetygate run --shard "$INDEX/4" --no-gate --revision "$GITHUB_SHA" --out "run-$INDEX"
        env:
          INDEX: ${{ matrix.index }}
          CANDIDATE_KEY: ${{ secrets.CANDIDATE_KEY }}
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
          GEMINI_API_KEY: ${{ secrets.GEMINI_API_KEY }}
      - run: safetygate export "run-$INDEX" --no-text --out "shard-$INDEX.json"
        if: always()
        env:
          INDEX: ${{ matrix.index }}
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: shard-${{ matrix.index }}
          path: shard-*.json
      # The run's folder holds every prompt and reply, which `safetygate rejudge` needs.
      # Whoever can read the repository can read its artifacts, so only a private one uploads it.
      # In a public repository, copy the folder to private storage instead.
      # To rejudge, download all four, and join them with `safetygate merge`.
      - uses: actions/upload-artifact@v7
        if: always() && github.event.repository.private
        with:
          name: run-text-${{ matrix.index }}  # It expires, so copy it to storage that lasts.
          path: run-${{ matrix.index }}
  gate:
    needs: shard
    if: always()  # A skipped job counts as passed. A lost shard must reach the gate as missing.
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          merge-multiple: true
      - run: safetygate merge shard-*.json --out next-baseline.json
      - run: safetygate check next-baseline.json --markdown "$GITHUB_STEP_SUMMARY"
      # Only a release that passed gets here. Commit this file as safety-baseline.json.
      - uses: actions/upload-artifact@v7
        with:
          name: next-baseline
          path: next-baseline.json
