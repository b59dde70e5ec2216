# Sourced for two prefixes of a command: `as_root`, and `offline`, which also leaves it no network.
# `run_as_root` is the same as the first, as a setting for cargo.

if [ "$(id -u)" = 0 ]; then as_root=(env); else as_root=(sudo --preserve-env env); fi
as_root+=("PATH=$PATH")
# shellcheck disable=SC2034 # For the script that sources this.
run_as_root="target.'cfg(unix)'.runner = [$(printf "'%s'," "${as_root[@]}")]"

# With only loopback, nothing that a test starts can reach a real host. A job in the background
# ignores SIGINT, which the tests send.
# shellcheck disable=SC2016,SC2034 # The inner shell expands it, for the script that sources this.
offline=("${as_root[@]}" unshare --net sh -c 'ip link set lo up && exec env --default-signal "$@"' sh)
