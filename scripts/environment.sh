# Sourced by the scripts beside it. `enter FOLDER EXTRAS` activates a virtual environment with this
# checkout installed, and sets `changed` when it had to install. Set PYTHON to choose the interpreter.

cd "$(dirname "$0")/.."

enter() {
    python=${PYTHON:-python3}
    changed=
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
        echo "Delegant needs Python 3.11 or later. Set PYTHON to one, such as PYTHON=python3.12." >&2
        exit 1
    fi
    wanted=$(echo "$PWD $2"; "$python" -V; cat pyproject.toml)
    if [ "$(cat "$1/installed" 2>/dev/null)" != "$wanted" ]; then
        echo "Setting up $1; this happens once." >&2
        "$python" -m venv --clear "$1"
        "$1/bin/python" -m pip install --quiet --disable-pip-version-check --editable ".$2"
        echo "$wanted" >"$1/installed"
        changed=yes
    fi
    # An editable install compiles nothing ahead, and start-up takes twice as long where Python may not cache.
    "$1/bin/python" -m compileall -q core registerers delegates tools
    PATH="$PWD/$1/bin:$PATH"
    unset PYTHONPATH
}
