"""Finds the stored state and positions from which a watch resumes."""

from typing import NamedTuple

from msgspec.structs import replace
from xxhash import xxh3_64_hexdigest

from filefeed.watch.position import Position
from filefeed.watch.settings import Settings
from filefeed.watch.storage import id_ranges
from filefeed.watch.storage.base import Store, generate_token
from filefeed.watch.storage.watch_state import StoredWatch, WatchState, get_states_by_key


class WatchStatus(NamedTuple):
    state: WatchState
    positions: list[Position]


def create_initial_status() -> WatchStatus:
    """Return the status of a watch that has never committed."""
    return WatchStatus(WatchState(error_count=0), [])


def get_local_key(entry_name: str, settings: Settings) -> str:
    """Return the key of a watch in its datastore. Each mode and backend has its own positions."""
    return f"{entry_name} {settings.mode} {settings.into}"


def read_status(watch: StoredWatch) -> WatchStatus:
    def select_status() -> WatchStatus:
        if not watch.store.has_table("_positions"):
            return create_initial_status()
        return WatchStatus(watch.get_state(), watch.get_positions())

    return watch.store.run_transaction(select_status, is_write=False)


def save_status(watch: StoredWatch, status: WatchStatus) -> None:
    """Replace the state and all positions of `watch`."""

    def replace_status() -> None:
        watch.set_state(status.state)
        watch.delete_positions()
        watch.update_positions({position.number: position for position in status.positions})

    watch.store.run_transaction(replace_status)


def initialize_counts(watch: StoredWatch) -> WatchState:
    """Add the error count and the times to a state that lacks them, and return the state."""
    store = watch.store
    id_ranges.index_all_records(store)
    error_count, max_time = store.run_transaction(
        lambda: id_ranges.count_errors(store, watch.key), is_write=False
    )

    def update_state() -> WatchState:
        store.get_last_id(lock=True)
        state = watch.get_state()
        if state.error_count is None:
            times = {"last_record_time": max_time, "max_record_time": max_time}
            watch.set_state(state := replace(state, error_count=error_count, **times))
        return state

    return store.run_transaction(update_state)


def find_server_watch(
    server: Store, local_key: str, local_copy: WatchStatus, host: str
) -> tuple[StoredWatch, WatchStatus]:
    """Return the watch on `server` that continues `local_copy` on the host `host`, and its status.

    A key on the server contains the hash of the host name at the first start. The local copy
    identifies the key, so that it outlives a change of the name.
    """

    def build_key(text: str) -> str:
        return f"{local_key} {xxh3_64_hexdigest(text.encode())}"

    hosts_by_key: dict[str, str] = {}
    if origin := server.find_origin():
        states_by_key = server.run_transaction(lambda: get_states_by_key(server), is_write=False)
        hosts_by_key = {
            key: state.host for key, state in states_by_key.items() if key.startswith(local_key)
        }
    local_state = local_copy.state
    key = local_state.server_key or build_key(local_state.host)
    if local_state.origin != origin or key not in hosts_by_key:
        key = next((key for key in hosts_by_key if hosts_by_key[key] == host), build_key(host))
        initial_status = create_initial_status()
    else:
        initial_status = WatchStatus(WatchState(token=1, error_count=0), local_copy.positions)
    if hosts_by_key.get(key, host) not in (host, local_state.host):
        # Another host uses the key. It may have a copy of this home, so use the local positions.
        return StoredWatch(server, build_key(f"{host} {generate_token()}")), initial_status
    watch = StoredWatch(server, key)
    return watch, read_status(watch)
