name: Nightforge
description: Improves an AI agent overnight in one pull request, or reports what a pull request does to its evals.
branding: { icon: moon, color: blue }

inputs:
  command:
    description: "`night` runs a night and opens or updates its pull request. `check` comments on a pull request."
    required: true
  agent:
    description: A folder or an agent id. A night defaults to the only agent, and a check to every changed one.
    default: ""
  options:
    description: Options of `nightforge run` or of `nightforge ci check`, such as `--budget 5`.
    default: ""
  details:
    description: Whether pull requests and comments show prompts and outputs of training cases.
    default: ${{ github.event.repository.private }}
  token:
    description: Pushes branches and writes pull requests. The steps that run the agent do not get it.
    default: ${{ github.token }}
  signing-key:
    description: An Ed25519 private key in PEM form, for the receipts. Without it, each night makes a key of its own.
    default: ""
  extras:
    description: Nightforge's extras, such as `langgraph,mcp`.
    default: ""
  requirements:
    description: A requirements file with what your agent's own code needs.
    default: ""
  python-version:
    description: 3.14 or later.
    default: "3.15"

runs:
  using: composite
  steps:
    - uses: actions/setup-python@v7
      with:
        python-version: ${{ inputs.python-version }}

    - name: Install
      shell: bash
      env:
        EXTRAS: ${{ inputs.extras }}
        REQUIREMENTS: ${{ inputs.requirements }}
      run: |
        python -m pip install --quiet -c "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH${EXTRAS:+[$EXTRAS]}"
        [[ -z $REQUIREMENTS ]] || python -m pip install --quiet -r "$REQUIREMENTS"

    - name: Refuse an unknown command
      if: inputs.command != 'night' && inputs.command != 'check'
      shell: bash
      run: |
        echo "The input command must be night or check." >&2
        exit 2

    - name: Fetch earlier nights
      id: prepare
      if: inputs.command == 'night'
      shell: bash
      env:
        AGENT: ${{ inputs.agent }}
        GITHUB_TOKEN: ${{ inputs.token }}
        NIGHTFORGE_SIGNING_KEY: ${{ inputs.signing-key }}
      run: nightforge ci prepare --agent "$AGENT"

    # A job is killed after six hours, so the night aims to end after five. A later --until replaces this one.
    - name: Run the night
      if: inputs.command == 'night'
      shell: bash
      env:
        AGENT: ${{ inputs.agent }}
        OPTIONS: ${{ inputs.options }}
      run: |
        words=$(xargs -r printf '%s\n' <<<"$OPTIONS")
        mapfile -t options < <(printf '%s' "$words")
        exec nightforge run --agent "$AGENT" --review --until "$(date -d '+5 hours' +%H:%M)" "${options[@]}"

    - name: Push, and open or update the pull request
      if: always() && steps.prepare.outcome == 'success'
      shell: bash
      env:
        AGENT: ${{ inputs.agent }}
        GITHUB_TOKEN: ${{ inputs.token }}
        NIGHTFORGE_DETAILS: ${{ inputs.details }}
      run: nightforge ci publish --agent "$AGENT"

    - name: Compare with the base branch
      if: inputs.command == 'check'
      shell: bash
      env:
        AGENT: ${{ inputs.agent }}
        OPTIONS: ${{ inputs.options }}
        NIGHTFORGE_DETAILS: ${{ inputs.details }}
      run: |
        words=$(xargs -r printf '%s\n' <<<"$OPTIONS")
        mapfile -t options < <(printf '%s' "$words")
        exec nightforge ci check --agent "$AGENT" --base "origin/$GITHUB_BASE_REF" "${options[@]}"

    - name: Write the comment
      if: ${{ !cancelled() && inputs.command == 'check' }}
      shell: bash
      env:
        GITHUB_TOKEN: ${{ inputs.token }}
      run: nightforge ci comment
