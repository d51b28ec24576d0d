# Build the matrix in hipbuild.toml, and publish it as a package index on GitHub Pages.
# Copy this file to .github/workflows/. "Publish an index from CI" in the manual has the setup.
#
# The branch `wheelhouse` stores all builds, yanks and rollbacks. Pages serves that branch.
# actions/deploy-pages is not used, as it can ignore a second deployment for one commit of main.
name: Wheelhouse

on:
  push:
    branches: [main]
  workflow_dispatch:

# One run at a time, so that commits are released in order.
concurrency: wheelhouse

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  HIPBUILD_WHEELHOUSE: ${{ github.workspace }}/wheels
  HIPBUILD_TOOLCHAIN_DIR: ${{ github.workspace }}/toolchains
  HIPBUILD_COMPILER_CACHE: ${{ github.workspace }}/compiler-cache
  HIPBUILD_COMPILER_CACHE_SIZE: 1G
  # Each Python that the matrix lists. The last one is the default, and runs hipbuild.
  PYTHON_VERSIONS: |
    3.11
    3.12

jobs:
  plan:
    runs-on: ubuntu-24.04
    outputs:
      shards: ${{ steps.list.outputs.shards }}
    steps:
      - uses: actions/checkout@v6
        with:
          path: project
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON_VERSIONS }}
      - run: pip install -r project/hipbuild-requirements.txt
      - name: List one job for each recipe and target
        id: list
        working-directory: project
        run: |
          shards=$(hipbuild build --locked --dry-run --json |
            jq --compact-output '[.builds[] | {recipe, arch: .targets[0]}] | unique')
          echo "shards=$shards" >> "$GITHUB_OUTPUT"

  build:
    needs: plan
    runs-on: ubuntu-24.04
    strategy:
      fail-fast: false
      matrix:
        include: ${{ fromJSON(needs.plan.outputs.shards) }}
    steps:
      - uses: actions/checkout@v6
        with:
          path: project
          persist-credentials: false
      - name: Get the wheelhouse
        uses: actions/checkout@v6
        with:
          ref: wheelhouse
          path: wheels
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON_VERSIONS }}
      - run: pip install -r project/hipbuild-requirements.txt

      # Recipes need different components of ROCm, so each has its own copy.
      - name: Cache the toolchain
        uses: actions/cache@v5
        with:
          path: toolchains
          key: toolchain/${{ matrix.recipe }}/${{ hashFiles('project/hipbuild*') }}
      - name: Restore the compiler cache
        id: compiled
        uses: actions/cache/restore@v5
        with:
          path: compiler-cache
          # A cache entry cannot be updated, so each run saves a new one and restores the latest.
          key: compiled/${{ matrix.recipe }}/${{ matrix.arch }}/${{ github.run_id }}.${{ github.run_attempt }}
          restore-keys: compiled/${{ matrix.recipe }}/${{ matrix.arch }}/

      - name: List the published files
        working-directory: wheels
        run: find . -name '*.whl' -o -name '*.tar.zst' > ../published.txt
      - name: Build
        working-directory: project
        env:
          RECIPE: ${{ matrix.recipe }}
          ARCH: ${{ matrix.arch }}
        run: hipbuild build "$RECIPE" --arch "$ARCH" --locked

      # After a failure too, so that the next attempt does not compile it all again.
      - name: Save the compiler cache
        if: ${{ !cancelled() && steps.compiled.outcome == 'success' }}
        uses: actions/cache/save@v5
        with:
          path: compiler-cache
          key: ${{ steps.compiled.outputs.cache-primary-key }}

      # upload-artifact drops hidden files and rejects some characters, such as the colon in
      # gfx90a:xnack+. So it gets one archive, with a number for a name.
      - name: Pack the records and the new files
        run: tar -C wheels --exclude=.git --exclude-from=published.txt -cf ${{ strategy.job-index }}.tar .
      - uses: actions/upload-artifact@v7
        with:
          name: shard-${{ strategy.job-index }}
          path: ${{ strategy.job-index }}.tar
          compression-level: 0
          retention-days: 7
          overwrite: true

  # It runs only if every build job has passed.
  release:
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      pages: write
    steps:
      - uses: actions/checkout@v6
        with:
          path: project
      - name: Refuse to release an old commit over a newer one
        if: ${{ github.run_attempt != '1' }}
        working-directory: project
        run: |
          if [[ $(git ls-remote origin "$GITHUB_REF") != "$GITHUB_SHA"* ]]; then
            echo "::error::$GITHUB_REF has newer commits. Start a new run instead."
            exit 1
          fi
      - name: Get the wheelhouse
        uses: actions/checkout@v6
        with:
          ref: wheelhouse
          path: wheels
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ env.PYTHON_VERSIONS }}
      - run: pip install -r project/hipbuild-requirements.txt
      - uses: actions/download-artifact@v8
        with:
          pattern: shard-*
          path: shards
          merge-multiple: true

      - name: Merge the jobs' results
        working-directory: wheels
        run: |
          for archive in ../shards/*.tar; do
            shard=${archive%.tar}
            mkdir "$shard"
            # Restore the published files that the job left out.
            find . \( -name '*.whl' -o -name '*.tar.zst' \) -exec cp --link --parents -t "$shard" {} +
            tar -C "$shard" -xf "$archive"
            hipbuild index push . --wheelhouse "$shard"
          done
          hipbuild index check
          hipbuild index list

      # If someone has pushed a yank in the meantime, git rejects this push. Re-run the job.
      - name: Publish the wheelhouse
        working-directory: wheels
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          git config user.name 'github-actions[bot]'
          git config user.email '41898282+github-actions[bot]@users.noreply.github.com'
          touch .nojekyll
          git add --all
          git diff --cached --quiet || git commit --message "Release the builds of $GITHUB_SHA"
          git push origin HEAD:wheelhouse
          # A push with the workflow's token does not start a deployment by itself.
          gh api --method POST "repos/$GITHUB_REPOSITORY/pages/builds"
