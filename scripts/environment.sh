# Sourced by the other scripts.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# environment FOLDER PIP_ARGUMENT...: make and activate a virtual environment in the checkout.
# It installs again only when the arguments or the project's requirements have changed.
environment() {
    local folder=$root/$1 python=${PYTHON:-python3} wanted
    shift
    wanted=$(cat "$root/pyproject.toml" "$root/scripts/constraints.txt" <(echo "$root $*") | cksum)
    if [[ $(cat "$folder/installed" 2>/dev/null) != "$wanted" ]]; then
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "safetygate needs Python 3.11 or later. Name one: PYTHON=python3.13 $0" >&2
            exit 2
        fi
        echo "Installing into $folder. This takes a few minutes, once." >&2
        (
            cd "$root" &&
                "$python" -m venv "$folder" &&
                "$folder/bin/python" -m pip install --quiet "pip>=25.1" &&
                "$folder/bin/python" -m pip install --quiet -c scripts/constraints.txt "$@"
        ) || exit 2 # Status 1 is a failed gate.
        echo "$wanted" >"$folder/installed"
    fi
    export PATH=$folder/bin:$PATH
}
