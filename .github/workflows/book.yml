name: Test and publish

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    strategy:
      fail-fast: false
      # A runner has 14 GB of disk, and the peers' PyTorch, a CUDA build, needs half of that.
      matrix:
        targets: [lint test, peers, colab versions cuda]
    env:
      PIP_NO_CACHE_DIR: "1"
    steps:
      - uses: actions/checkout@v7
        with:
          persist-credentials: false
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      - run: .ci/run ${{ matrix.targets }}

  publish:
    needs: test
    if: github.ref == 'refs/heads/main' && github.event_name != 'pull_request'
    runs-on: ubuntu-latest
    permissions:
      contents: write
      id-token: write
      pages: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v7
        with:
          python-version: "3.11"
      # Colab opens notebooks only from GitHub, and their install cells need the address.
      # So a generated branch holds main, and one commit that sets it.
      - id: colab
        name: Set the address, and publish the notebooks
        run: |
          make address ARGS="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY --branch colab"
          git -c user.name="GitHub Actions" -c user.email="actions@users.noreply.github.com" \
            commit --all --allow-empty --message "Set the repository's address"
          git push --force origin HEAD:refs/heads/colab
      - run: make book
      - uses: actions/upload-pages-artifact@v5
        with:
          path: _build/html
      - id: pages
        uses: actions/deploy-pages@v5
