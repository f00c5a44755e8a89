name: Set up isolate
description: Installs isolate and prepares a Linux runner, so that steps can use "isolate ci step {0}" as their shell.
branding:
  icon: shield
  color: blue

inputs:
  binary:
    description: A built isolate to install. By default it is built from this action's own source, which needs Go 1.21 or later.
    default: ""
  prepare-host:
    description: >-
      "true" uses sudo to install to /usr/local/bin, load the AppArmor profile and make cgroups available.
      "false" changes nothing outside the job. "dry-run" is "false", and prints what "true" would do.
    default: "true"

outputs:
  path:
    description: The installed program.
    value: ${{ steps.setup.outputs.path }}

runs:
  using: composite
  steps:
    - id: setup
      shell: bash
      env:
        ISOLATE_BINARY: ${{ inputs.binary }}
        ISOLATE_PREPARE_HOST: ${{ inputs.prepare-host }}
      run: '"$GITHUB_ACTION_PATH/scripts/set-up-runner"'
