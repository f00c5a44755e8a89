# Run by scripts/test-workflows, with act.
name: steps
on: push

jobs:
  steps:
    runs-on: ubuntu-latest
    env:
      MADE_UP_SECRET: made-up
      # The old commands obey, so that only isolate can be what stops them.
      ACTIONS_ALLOW_UNSECURE_COMMANDS: "true"
    defaults:
      run:
        shell: isolate ci step {0}
    steps:
      - uses: actions/checkout@v4
      - uses: ./
        with:
          binary: ${{ vars.BINARY }}
          prepare-host: dry-run

      - name: Outside a sandbox, a step sets variables both ways
        shell: bash
        run: |
          echo "CONTROL_FILE=1" >>"$GITHUB_ENV"
          echo "::set-env name=CONTROL_COMMAND::1"

      - name: A sandboxed step
        id: first
        shell: isolate ci step --env VERSION {0}
        run: |
          test "$(uname -n)" = isolate
          test -z "${MADE_UP_SECRET:-}"
          test -n "$GITHUB_REPOSITORY"
          test -e action.yml
          test -e "$GITHUB_EVENT_PATH"
          echo home >~/note
          echo temp >"$RUNNER_TEMP/note"
          echo built >built
          printf 'text<<END\none\ntwo\nEND\n' >>"$GITHUB_OUTPUT"
          printf 'VERSION=1.2\nBY_FILE=1\n' >>"$GITHUB_ENV"
          echo "$PWD/planted" >>"$GITHUB_PATH"
          echo "::set-env name=BY_COMMAND::1"
          echo "##[set-env name=BY_OLD_COMMAND]1" >&2
          echo "::add-path::$PWD/planted"
          echo "A summary" >>"$GITHUB_STEP_SUMMARY"

      - name: A later one has what it left
        run: |
          test "$(cat ~/note "$RUNNER_TEMP/note" | xargs)" = "home temp"
          test "$BY_FILE $VERSION" = "1 1.2"
          [[ $PATH == *planted* ]]

      - name: The first failure ends a step
        id: failing
        continue-on-error: true
        run: false; true

      - name: An unsandboxed step has only what was named
        shell: bash
        env:
          TEXT: ${{ steps.first.outputs.text }}
          FAILING: ${{ steps.failing.outcome }}
        run: |
          test "$CONTROL_FILE $CONTROL_COMMAND $VERSION $FAILING" = "1 1 1.2 failure"
          test "$TEXT" = $'one\ntwo'
          test -e built
          test -z "${BY_FILE:-}${BY_COMMAND:-}${BY_OLD_COMMAND:-}"
          [[ $PATH != *planted* ]]
          echo "the workflow held"
