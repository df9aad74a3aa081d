name: models

on:
  pull_request:
  push:
    branches: [main]

permissions:
  contents: read

env:
  LOWERIT_REMOTE_CACHE: ${{ vars.LOWERIT_REMOTE_CACHE }}
  LOWERIT_REMOTE_READ_ONLY: ${{ github.event_name != 'push' }}
  LOWERIT_REMOTE_USER: ${{ github.event_name == 'push' && 'ci' || 'team' }}

jobs:
  shard:
    runs-on: ubuntu-latest
    # Both environments hold a secret CACHE_PASSWORD. Restrict cache-writer to main, or a pull request could ask for it.
    environment: ${{ github.event_name == 'push' && 'cache-writer' || 'cache-reader' }}
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11", cache: pip}
      - run: sudo apt-get update && sudo apt-get install --yes mesa-vulkan-drivers libvulkan1
      - run: pip install --requirement requirements.txt
      - run: doit report --strict --shard ${{ matrix.shard }}/${{ strategy.job-total }}
        env:
          LOWERIT_REMOTE_PASSWORD: ${{ secrets.CACHE_PASSWORD }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: shard-${{ matrix.shard }}
          path: build/_shards

  report:
    needs: shard
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    environment: ${{ github.event_name == 'push' && 'cache-writer' || 'cache-reader' }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11", cache: pip}
      - run: sudo apt-get update && sudo apt-get install --yes mesa-vulkan-drivers libvulkan1
      - run: pip install --requirement requirements.txt
      - uses: actions/download-artifact@v4
        with: {pattern: shard-*, path: downloads}
      - run: doit merge downloads
      - run: doit diff
        if: ${{ !cancelled() && hashFiles('baseline.json') != '' }}
        env:
          LOWERIT_REMOTE_PASSWORD: ${{ secrets.CACHE_PASSWORD }}
      - run: cat build/_report/*.md >> "$GITHUB_STEP_SUMMARY"
        if: ${{ !cancelled() }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with: {name: report, path: build/_report}
