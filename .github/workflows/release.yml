name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  package:
    # A .deb and pyfuse3's wheel each suit one release of Python and of libfuse.
    strategy:
      fail-fast: false
      matrix:
        image: ["debian:12", "debian:13", "ubuntu:24.04"]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container:
      image: ${{ matrix.image }}
      options: --privileged # The check boots systemd in a container of its own, and mounts there.
    steps:
      - run: apt-get update && apt-get install --yes --no-install-recommends ca-certificates git make
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: The tag is the release's number
        run: |
          grep -qxF "version = \"${GITHUB_REF_NAME#v}\"" pyproject.toml
          grep -qxF "## ${GITHUB_REF_NAME#v}" CHANGELOG.md
      - run: make package
      - run: make test-package DIST=dist
      - name: Add pyfuse3's source, which its licence asks for
        run: .venv/bin/pip download --no-deps --no-binary pyfuse3 --dest dist "$(grep '^pyfuse3==' requirements.txt)"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ strategy.job-index }}
          path: dist

  draft:
    needs: package
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
      - name: Attach them to a draft release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          mkdir release
          # Our own wheel has one name everywhere. The one from the oldest glibc comes last, and is kept.
          for directory in dist-1 dist-2 dist-0; do cp "$directory"/* release; done
          cd release
          rm SHA256SUMS
          sha256sum -- * >../SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes 'See CHANGELOG.md.' ./* ../SHA256SUMS
