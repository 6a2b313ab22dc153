# Copy this to .github/workflows/fleetpack.yaml, and fill in the first three values under `env`.
# Put a kubeconfig that can only read the cluster in the secret FLEET_KUBECONFIG.
name: fleetpack

# The workflow comes from the base branch, so a pull request can't change it. It needs no
# checkout, and must not get one: fleetpack reads the pull request as data.
# In a public repository GitHub blocks this event by default. Allow it for this workflow under
# Settings > Actions > Policies, or run `fleetpack reconcile --pull-requests` in the cluster instead.
on:
  pull_request_target:
    types: [opened, reopened, synchronize, edited]

permissions:
  contents: read
  pull-requests: write
  statuses: write

concurrency:
  group: fleetpack-${{ github.event.pull_request.number }}
  cancel-in-progress: true

env:
  INSTALL_FROM: git+https://git.example.com/you/fleetpack.git@COMMIT
  FLEETPACK_CLUSTER_NAME: default
  FLEETPACK_PATH: .

jobs:
  review:
    runs-on: ubuntu-latest
    timeout-minutes: 15
    steps:
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"

      - name: Install fleetpack
        run: pip install "$INSTALL_FROM" # builds with the runner's Rust

      - name: Review
        env:
          GITHUB_TOKEN: ${{ github.token }}
          KUBECONFIG: ${{ runner.temp }}/kubeconfig
          KUBECONFIG_TEXT: ${{ secrets.FLEET_KUBECONFIG }}
        # Without access to the cluster, download a snapshot here and pass --snapshot FILE.
        run: |
          (umask 077 && printenv KUBECONFIG_TEXT > "$KUBECONFIG")
          fleetpack review
